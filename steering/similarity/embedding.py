"""Fit a space to triplet judgments under the crowd-kernel loss, and compare two spaces by Procrustes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from steering.similarity.items import Space

MU = 0.05  # how near chance a judgment between two close items is
RIDGE = 1.0  # Without it the space would grow until MU meant nothing, and spare dimensions would fit noise.
HELD_OUT = 0.2
COMPARED = 2  # dimensions

Judgments = NDArray[np.intp]  # rows of reference, winner and loser


def _loss(flat: Space, judgments: Judgments, weights: Space, items: int) -> tuple[float, Space]:
    """Minus the log of (MU + far) / (2 MU + near + far), in squared distances, with its gradient."""
    space = flat.reshape(items, -1)
    squared = np.square(space[:, None] - space).sum(axis=2).ravel()
    won, lost = (judgments[:, 0] * items + judgments[:, column] for column in (1, 2))
    far = MU + squared[lost]
    both = 2 * MU + squared[won] + squared[lost]
    by_pair = np.bincount(won, weights / both, items**2) + np.bincount(lost, weights / both - weights / far, items**2)
    pull = by_pair.reshape(items, items) + by_pair.reshape(items, items).T
    gradient = 2 * (pull.sum(axis=1)[:, None] * space - pull @ space + RIDGE * space)
    return float(weights @ np.log(both / far) + RIDGE * flat @ flat), gradient.ravel()


def descend(start: Space, judgments: Judgments, weights: Space) -> tuple[float, Space]:
    """Return the loss, and the space on its principal axes, the widest first."""
    found = minimize(_loss, start.ravel(), (judgments, weights, len(start)), "L-BFGS-B", jac=True, tol=1e-6)
    space = found.x.reshape(start.shape)
    left, spreads, _ = np.linalg.svd(space - space.mean(axis=0), full_matrices=False)
    return found.fun, left * spreads


@dataclass(frozen=True)
class Fit:
    space: Space
    held_out_accuracy: float

    @property
    def variance(self) -> list[float]:
        """The share in its first 1, 2, ... dimensions."""
        cumulative = np.square(self.space).sum(axis=0).cumsum()
        return list(map(float, cumulative / cumulative[-1]))


def fit(judgments: Judgments, items: int, dimensions: int, restarts: int, seed: int) -> Fit:
    """The best restart on most of the judgments is scored on the rest, and then refined on all."""
    rng = np.random.default_rng(seed)
    held_out = rng.permutation(len(judgments)) < HELD_OUT * len(judgments)
    starts = rng.normal(scale=0.1, size=(restarts, items, dimensions))
    _, space = min(
        (descend(start, judgments, np.where(held_out, 0.0, 1.0)) for start in starts), key=lambda found: found[0]
    )
    near, far = (np.linalg.norm(space[judgments[held_out, 0]] - space[judgments[held_out, n]], axis=1) for n in (1, 2))
    return Fit(descend(space, judgments, np.ones(len(judgments)))[1], float(np.mean(near < far)))


def procrustes(a: Space, b: Space) -> Space:
    """The squared correlation after the best shift, scale, rotation and reflection. Leading axes are kept."""
    a, b = (space - space.mean(axis=-2, keepdims=True) for space in (a, b))
    overlap = np.linalg.svd(a.swapaxes(-1, -2) @ b, compute_uv=False).sum(axis=-1)
    r2: Space = overlap**2 / np.square(a).sum(axis=(-1, -2)) / np.square(b).sum(axis=(-1, -2))
    return r2
