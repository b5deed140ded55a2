"""Searches: which (cell, sample) pairs must run before each group's winner is known. Pure functions of a board."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from steering.registry import Registry

SEARCHES = Registry(
    "search",
    {
        "full": "orchestrator.search.full:SEARCH",
        "exact": "orchestrator.search.exact:SEARCH",
        "halving": "orchestrator.search.halving:SEARCH",
    },
)
WORST = 1_000_000  # The loss of a wrong answer. Whole numbers keep sums, and so ties, exact.
UNKNOWN = -1
BASELINE = 0  # its row

Pairs = NDArray[np.bool_]  # [cells, samples]


@dataclass(frozen=True)
class Board:
    loss: NDArray[np.int32]  # [cells, samples]
    taken: Pairs  # answered, failed, or on its way
    margin: NDArray[np.float32]  # [samples]: how sure the baseline was
    groups: Sequence[slice]  # of rows, each in the order that breaks ties

    @classmethod
    def empty(cls, group_sizes: Sequence[int], samples: int) -> "Board":
        starts = np.cumsum([1, *group_sizes]).tolist()
        shape, groups = (starts[-1], samples), list(map(slice, starts, starts[1:]))
        return cls(np.full(shape, UNKNOWN, np.int32), np.zeros(shape, bool), np.ones(samples, np.float32), groups)

    def record(
        self, rows: NDArray[np.integer], columns: NDArray[np.integer] | int, scores: NDArray[np.floating]
    ) -> None:
        """Take in scores as shares of the best that there is."""
        self.loss[rows, columns] = np.rint((1 - scores) * WORST).clip(0)
        self.taken[rows, columns] = True

    def known(self, rows: slice) -> Pairs:
        return self.loss[rows] != UNKNOWN

    def loss_so_far(self, rows: slice) -> NDArray[np.int64]:
        total: NDArray[np.int64] = self.loss[rows].clip(0).sum(axis=1, dtype=np.int64)
        return total


def leader(board: Board, group: slice) -> int:
    """Return the row with the least loss among those that have seen the most samples."""
    return group.start + int(np.lexsort((board.loss_so_far(group), -board.known(group).sum(axis=1)))[0])


def all_untaken(board: Board) -> int:
    return int((~board.taken).sum())


@dataclass(frozen=True)
class Search:
    wanted: Callable[[Board], Pairs]  # The search is over when this is empty and nothing is on its way.
    winner: Callable[[Board, slice], int] = leader
    remaining: Callable[[Board], int] = all_untaken  # the most pairs that it may yet want
