"""Record full boards, on which benchmarks.replay tries the searches: every cell on every sample, in float32."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, product
from pathlib import Path

import numpy as np

from benchmarks import questions
from benchmarks.recording import BOARDS, Recording
from benchmarks.workloads import ALPHAS, BACKBONE, directions, setup
from steering.datasets.samples import Sample
from workers.edits import Steer
from workers.engine import Request
from workers.fork.engine import ForkEngine

LAYERS = range(7, 23)
SAMPLES = 260
PER_PHOTO = 9
CONCEPTS = {"presence": "entity", "lettered": "entity", "sides": "spatial_relationship", "counts": "counting"}


def record(engine: ForkEngine, samples: Sequence[Sample], concept: str, target: str) -> Recording:
    vectors = directions(BACKBONE, concept)
    steers = [Steer(vectors[layer], layer, alpha, target) for alpha, layer in product(ALPHAS, LAYERS)]
    replies = []
    for _, of_image in groupby(samples, lambda sample: sample.image_key):
        replies += engine.answer(
            [Request.for_sample(replace(sample, split="train"), [None, *steers]) for sample in of_image]
        )
        print(f"{len(replies)} of {len(samples)} samples", flush=True)

    golds = []
    scores = []
    logprobs = []
    for sample, of_sample in zip(samples, replies, strict=True):
        names = [answer.name for answer in sample.answer_set.answers]
        golds.append(names.index(str(sample.answer_set.gold)))
        scores.append([sample.rubric.grade(reply.text or "")[1] for reply in of_sample])
        logprobs.append([[(reply.logprobs or {}).get(name, np.nan) for name in names] for reply in of_sample])
    return Recording(
        layers=np.array([-1, *(steer.layer for steer in steers)]),
        alphas=np.array([0, *(steer.alpha for steer in steers)]),
        golds=np.array(golds),
        scores=np.array(scores, bool).T,
        logprobs=np.array(logprobs, np.float16).swapaxes(0, 1),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("boards", nargs="+", help=f"each as QUESTIONS-TARGET, with questions among {list(CONCEPTS)}")
    parser.add_argument("--photos", type=Path, help="a dataset in JSON Lines, with a column `objects`")
    arguments = parser.parse_args()
    makers = {
        "presence": lambda: questions.presence(arguments.photos, PER_PHOTO),
        "lettered": lambda: questions.lettered(arguments.photos, PER_PHOTO),
        "sides": lambda: questions.sides(SAMPLES, seed=11),
        "counts": lambda: questions.counts(SAMPLES, seed=12),
    }
    engine = ForkEngine.load(setup("fork", dtype="float32"))
    for board in arguments.boards:
        name, target = board.split("-")
        recording = record(engine, makers[name](), CONCEPTS[name], target)
        np.savez_compressed(BOARDS / f"{board}.npz", **vars(recording))
        print(f"{board}: the baseline scores {recording.scores[0].mean():.1%}", flush=True)


if __name__ == "__main__":
    main()
