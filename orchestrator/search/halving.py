"""Successive halving: drop the worse half of the cells each time that the samples double. It can miss the winner."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from orchestrator.search import BASELINE, UNKNOWN, Board, Pairs, Search

FIRST_RUNG = 8  # the fewest samples on which a cell may be dropped

Rung = tuple[NDArray[np.intp], NDArray[np.intp]]  # rows and columns


def rungs(board: Board, group: slice) -> Iterator[Rung]:
    """Yield each rung. Once one is unfinished, the rows of later ones are only a guess.

    A rung is judged on its own samples alone, so that other stored answers do not change the outcome.
    """
    samples = board.loss.shape[1]
    order, rows = np.random.default_rng(0).permutation(samples), np.arange(group.start, group.stop)
    halvings = min((len(rows) - 1).bit_length(), max(0, (samples // FIRST_RUNG).bit_length() - 1))
    for left in range(halvings, -1, -1):
        columns = order[: -(-samples // 2**left)]
        yield rows, columns
        loss = board.loss[np.ix_(rows, columns)].sum(axis=1, dtype=np.int64)
        rows = np.sort(rows[np.argsort(loss, kind="stable")[: -(-len(rows) // 2)]])


def wanted(board: Board, guess_ahead: bool = False) -> Pairs:
    want = np.zeros_like(board.taken)
    want[BASELINE] = True
    for group in board.groups:
        for rung in rungs(board, group):
            want[np.ix_(*rung)] = True
            if not guess_ahead and (board.loss[np.ix_(*rung)] == UNKNOWN).any():
                break
    return want & ~board.taken


def winner(board: Board, group: slice) -> int:
    *_, (finalists, _) = rungs(board, group)
    return int(finalists[board.loss[finalists].sum(axis=1, dtype=np.int64).argmin()])


SEARCH = Search(wanted, winner, remaining=lambda board: int(wanted(board, guess_ahead=True).sum()))
