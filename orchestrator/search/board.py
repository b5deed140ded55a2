"""What is known of every (cell, sample) pair in a stage."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

WORST = 1_000_000  # The loss of a wrong answer. Whole numbers keep sums, and so ties, exact.
FAILED = WORST + 1  # A cell must not gain by failing, nor win a tie.
UNKNOWN = -1
BASELINE = 0  # its row

Pairs = NDArray[np.bool_]  # [cells, samples]
Indices = NDArray[np.integer]
Counts = NDArray[np.int64]  # [cells]
Floats = NDArray[np.float64]


def loss_of(shares: NDArray[np.floating]) -> NDArray[np.int64]:
    """`shares` are scores as shares of the best that there is."""
    return np.rint((1 - shares) * WORST).clip(0).astype(np.int64)


def rows_of_groups(sizes: Sequence[int]) -> list[slice]:
    starts = np.cumsum([BASELINE + 1, *sizes]).tolist()
    return [slice(start, stop) for start, stop in pairwise(starts)]


@dataclass(frozen=True)
class Totals:
    """A board's rows, added up. That is enough to name the leaders and to bound the work left."""

    loss: Counts
    known: Counts
    taken: Counts
    samples: int
    groups: Sequence[slice]
    expects_margins: bool

    @classmethod
    def empty(cls, group_sizes: Sequence[int], samples: int, expects_margins: bool = True) -> "Totals":
        loss, known, taken = np.zeros((3, 1 + sum(group_sizes)), np.int64)
        return cls(loss, known, taken, samples, rows_of_groups(group_sizes), expects_margins)

    def add(self, rows: Indices, loss: NDArray[np.int64]) -> None:
        np.add.at(self.loss, rows, loss)
        np.add.at(self.known, rows, 1)
        np.add.at(self.taken, rows, 1)

    @property
    def untaken(self) -> Counts:
        return self.samples - self.taken

    def leader(self, group: slice) -> int:
        """Return the row with the least loss among those that have seen the most samples."""
        order = np.lexsort((self.loss[group], -self.known[group]))
        return int(group.start + order[0])


@dataclass(frozen=True)
class Board:
    """What is known of every pair in a stage. A row is a cell, and a column is a sample."""

    loss: NDArray[np.int32]  # [cells, samples]
    taken: Pairs  # answered, failed, or on its way
    margin: NDArray[np.float16]  # the right answer's log-probability less the best other's; NaN if there is none
    contrast: NDArray[np.int8]  # [samples, 2]: the kinds of those two answers for the baseline, or UNKNOWN
    layer: Floats  # [cells]; NaN for a cell that has none
    alpha: Floats
    earlier_winner: NDArray[np.bool_]  # [cells]: whether the study's last run chose it
    groups: Sequence[slice]  # of rows, each in the order that breaks ties
    expects_margins: bool  # for estimates, which are made before any reply is in

    @classmethod
    def empty(cls, group_sizes: Sequence[int], samples: int, expects_margins: bool = True) -> "Board":
        shape = (1 + sum(group_sizes), samples)
        return cls(
            loss=np.full(shape, UNKNOWN, np.int32),
            taken=np.zeros(shape, bool),
            margin=np.full(shape, np.nan, np.float16),
            contrast=np.full((samples, 2), UNKNOWN, np.int8),
            layer=np.full(shape[0], np.nan),
            alpha=np.full(shape[0], np.nan),
            earlier_winner=np.zeros(shape[0], bool),
            groups=rows_of_groups(group_sizes),
            expects_margins=expects_margins,
        )

    def record(self, rows: Indices, columns: Indices | int, shares: NDArray[np.floating]) -> None:
        self.loss[rows, columns] = loss_of(shares)
        self.taken[rows, columns] = True

    def known(self, rows: slice = slice(None)) -> Pairs:
        return self.loss[rows] != UNKNOWN

    def totals(self) -> Totals:
        samples = self.loss.shape[1]
        known = np.count_nonzero(self.known(), axis=1)
        loss = self.loss.sum(axis=1, dtype=np.int64) - UNKNOWN * (samples - known)
        taken = np.count_nonzero(self.taken, axis=1)
        return Totals(loss, known, taken, samples, self.groups, self.expects_margins)
