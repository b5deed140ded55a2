"""How often each engine's bfloat16 replies differ from float32's."""

from collections.abc import Sequence
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from scipy.stats import ttest_1samp

from benchmarks.workloads import WORKLOADS, setup
from workers.engine import Engine, Request
from workers.fork.engine import ForkEngine
from workers.reference import ReferenceEngine

SAMPLES = 60
EVERY_NTH_CELL = 59


def replies(engine: Engine, requests: Sequence[Request]) -> list[str | None]:
    return [reply.text for of_request in engine.answer(requests) for reply in of_request]


def reference_replies(engine: ReferenceEngine, request: Request) -> list[str | None]:
    """The vision tower's output is the same for every cell, so to save minutes it is computed once."""
    model = engine.model
    inputs = model.to_device(model.preprocessor.prompt(request.images, request.text, request.max_new_tokens).inputs)
    seen = model.network.model.get_image_features(inputs["pixel_values"], inputs["pixel_attention_mask"])
    with patch.object(model.network.model, "get_image_features", autospec=True, return_value=seen):
        return replies(engine, [request])


def main() -> None:
    requests = [
        replace(request, edits=[None, *request.edits[number % EVERY_NTH_CELL :: EVERY_NTH_CELL]])
        for number, request in enumerate(WORKLOADS["grid"].requests(SAMPLES, seed=0))
    ]
    truth = np.array(replies(ForkEngine.load(setup("fork", dtype="float32")), requests))
    reference = ReferenceEngine.load(setup("reference"))
    theirs = truth != [reply for request in requests for reply in reference_replies(reference, request)]
    ours = truth != replies(ForkEngine.load(setup("fork")), requests)
    # A sample near a tie flips in many of its cells at once, so samples are the unit of the test.
    ends = np.cumsum([len(request.edits) for request in requests])[:-1]
    excess = np.array([part.sum() for part in np.split(ours.astype(int) - theirs, ends)])
    low, high = ttest_1samp(excess, 0).confidence_interval()
    print(
        f"Of {len(truth)} bfloat16 replies on {SAMPLES} samples, reference differs from float32 in {theirs.sum()} and "
        f"fork in {ours.sum()} (95% interval for fork's excess: {low * SAMPLES:+.0f} to {high * SAMPLES:+.0f})"
    )


if __name__ == "__main__":
    main()
