"""Verify a model on this machine: its masks, alpha 0, that steering acts, `fork` against `reference`, and speed."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from steering.datasets import Settings, scenes
from steering.errors import SampleError
from steering.registry import TARGETS
from steering.vectors.extraction import activations
from steering.vectors.methods import unit
from steering.vectors.methods.norms import ResidualNorms
from steering.vectors.recipe import Backbone
from workers.edits import Steer
from workers.engine import Engine, Reply, Request, Setup
from workers.fork.engine import ForkEngine
from workers.reference import ReferenceEngine

NEW_TOKENS = 6
WORDS = ("left", "right")
AGREEMENT_BELOW_FLOAT32 = 0.5  # There any two implementations differ in some replies, and more so when steered hard.


class Finding(NamedTuple):
    check: str
    passed: bool | None  # None if it only informs
    detail: str


def check(setup: Setup) -> Iterator[Finding]:
    model = setup.load_model()
    scene = scenes.spatial(Settings(size=1))[0]
    images = (scene.pictures[0].read(),) if model.preprocessor.family.sees else ()
    tokens = model.preprocessor.prompt(images, scene.question, NEW_TOKENS).tokens
    counts = {
        target: int(TARGETS.load(target)(tokens).sum()) for target in TARGETS.entries if images or target != "image"
    }
    listed = ", ".join(f"{target} {count}" for target, count in counts.items())
    yield Finding("masks", all(counts.values()), f"of {len(tokens.is_image)} tokens: {listed}")

    norms_recipe = ResidualNorms.of(Backbone(setup.checkpoint, setup.dtype))
    depth = setup.checkpoint.depth
    norms = norms_recipe.derive(activations(model, norms_recipe.sentences))
    rng = np.random.default_rng(0)
    direction = unit(rng.normal(size=setup.checkpoint.width))
    steers = [
        Steer(direction * norms[layer], layer, alpha, target)
        for layer, alpha in [(depth // 6, 0.3), (depth // 3, 2.0), (2 * depth // 3, -1.0)]
        for target in ("text", "image", "both")
        if counts.get(target)
    ]
    request = Request(0, images, scene.question, NEW_TOKENS, [None, *steers])
    engines: dict[str, type[ReferenceEngine | ForkEngine]] = {"reference": ReferenceEngine}
    refusal = replace(setup, engine="fork").refusal
    if refusal:
        yield Finding("fork", None, f"this model runs on 'reference', not 'fork': {refusal}")
    else:
        engines["fork"] = ForkEngine  # It goes last, since it takes the model over.
    replies = {}
    for name, kind in engines.items():
        engine = kind(model)
        yield from _acts(name, engine, request, steers[-1])
        start = time.perf_counter()
        replies[name] = [reply.text for reply in _answered(engine, replace(request, key=1))]
        seconds = (time.perf_counter() - start) / len(request.edits)
        yield Finding(f"{name}: speed", None, f"{seconds:.3g} s an answer, with {len(request.edits)} cells a sample")
    if not refusal:
        same = sum(a == b for a, b in zip(*replies.values(), strict=True))
        size = len(request.edits)
        needed = size if setup.dtype == "float32" else size * AGREEMENT_BELOW_FLOAT32
        detail = f"{same} of {size} replies are equal in {setup.dtype}; {len(set(replies['reference']))} are distinct"
        yield Finding("fork against reference", same >= needed, detail)


def _acts(name: str, engine: Engine, request: Request, steer: Steer) -> Iterator[Finding]:
    edits = [None, replace(steer, alpha=0.0), steer]
    baseline, zero, steered = _answered(engine, replace(request, edits=edits, watched=WORDS))
    is_same = (zero.text, zero.probabilities) == (baseline.text, baseline.probabilities)
    yield Finding(f"{name}: alpha 0", is_same, f"the baseline says {baseline.text!r}, and alpha 0 {zero.text!r}")
    chances = " -> ".join(f"{(reply.probabilities or [0])[0]:.3g}" for reply in (baseline, steered))
    yield Finding(f"{name}: steering acts", steered.probabilities != baseline.probabilities, f"P({WORDS[0]}) {chances}")


def _answered(engine: Engine, request: Request) -> Sequence[Reply]:
    [replies] = engine.answer([request])
    error = next((reply.error for reply in replies if reply.error), None)
    if error:
        raise SampleError(error)
    return replies
