"""A grid of cells on three samples, on which engines are compared."""

import numpy as np

from tests import tiny
from workers.edits import Steer, source_layers
from workers.engine import Request

DIRECTIONS = np.random.default_rng(0).normal(size=(tiny.DEPTH, tiny.WIDTH)).astype(np.float32)
QUESTIONS = ["Why?", "How many small red squares lie to the left of the circle?", "Is it above or below?"]
SIZES = [(48, 40), (64, 20), (30, 90)]  # Idefics3 cuts these into 5, 3 and 3 tiles.


def requests(family, alphas=(-12.0, 0.05, 1.0, 6.0), **settings):
    sees = family in tiny.SEEING
    targets = ["text", "both", "question"] + ["image"] * sees
    grid = [Steer(DIRECTIONS[n], n, alpha, t) for t in targets for alpha in alphas for n in reversed(range(tiny.DEPTH))]
    return [
        Request(n, (tiny.noise(n, SIZES[n]),) * sees, QUESTIONS[n], (6, 20, 9)[n], [None, *grid], **settings)
        for n in range(3)
    ]


def random_steers(family, count, seed, operations=("add", "replace", "ablate", "clamp"), keeps_norm=(False, True)):
    """Each target, operation and span comes up equally often, in seeded combinations."""
    rng = np.random.default_rng(seed)
    targets = ["text", "both", "question", "last", "reply", "reply", "all"] + ["image"] * (family in tiny.SEEING)
    columns = (
        rng.permutation(np.resize(np.array(each, object), count)) for each in (targets, operations, [1, 2, 3, "all"])
    )
    steers = []
    for target, operation, span in zip(*columns, strict=True):
        layer = int(rng.integers(tiny.DEPTH + 1 - (1 if span == "all" else span)))
        sources = source_layers(layer, span, tiny.DEPTH)
        alpha = float(rng.choice([-2, 0.02, 0.3, 1]))
        keep_norm = bool(rng.choice(keeps_norm))
        steers.append(Steer(DIRECTIONS[list(sources.values())], min(sources), alpha, target, operation, keep_norm))
    return steers


def texts(replies):
    assert not any(reply.error for of_sample in replies for reply in of_sample)
    return [[reply.text for reply in of_sample] for of_sample in replies]
