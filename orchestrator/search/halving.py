"""Successive halving: drop the worse half of the cells each time that the samples double. It can miss the winner."""

from collections.abc import Iterator
from math import ceil

import numpy as np
from numpy.typing import NDArray

from orchestrator.search import Search
from orchestrator.search.board import BASELINE, UNKNOWN, Board, Pairs, Totals

FIRST_RUNG = 8  # the fewest samples on which a cell may be dropped

Rung = tuple[NDArray[np.intp], NDArray[np.intp]]  # rows and columns


def rung_sizes(cells: int, samples: int) -> Iterator[tuple[int, int]]:
    """Yield how many cells and samples each rung has."""
    halvings = min((cells - 1).bit_length(), max(0, (samples // FIRST_RUNG).bit_length() - 1))
    for done in range(halvings + 1):
        yield ceil(cells / 2**done), ceil(samples / 2 ** (halvings - done))


def rungs(board: Board, group: slice) -> Iterator[Rung]:
    """Yield each rung. Once one is unfinished, the rows of later ones are only a guess.

    A rung is judged on its own samples alone, so that other stored answers do not change the outcome.
    """
    order = np.random.default_rng(0).permutation(board.loss.shape[1])
    ranking = np.arange(group.start, group.stop)
    for cells, samples in rung_sizes(len(ranking), len(order)):
        rows = np.sort(ranking[:cells])
        columns = order[:samples]
        yield rows, columns
        loss = board.loss[np.ix_(rows, columns)].sum(axis=1, dtype=np.int64)
        ranking = rows[np.argsort(loss, kind="stable")]


class HalvingSearch(Search):
    def wanted(self) -> Pairs:
        board = self.board
        want = np.zeros_like(board.taken)
        want[BASELINE] = True
        for group in board.groups:
            for rows, columns in rungs(board, group):
                pairs = np.ix_(rows, columns)
                want[pairs] = True
                if (board.loss[pairs] == UNKNOWN).any():
                    break
        return want & ~board.taken

    def winner(self, group: slice) -> int:
        board = self.board
        *_, (finalists, _) = rungs(board, group)
        return int(finalists[board.loss[finalists].sum(axis=1, dtype=np.int64).argmin()])

    @staticmethod
    def remaining(totals: Totals) -> int:
        """This takes it that the cells which have seen the most samples are those that go on."""
        pairs = totals.untaken[BASELINE]
        for group in totals.groups:
            taken = np.sort(totals.taken[group])[::-1]
            needed = np.zeros_like(taken)
            for cells, samples in rung_sizes(len(taken), totals.samples):
                needed[:cells] = samples
            pairs += (needed - taken).clip(0).sum()
        return int(pairs)
