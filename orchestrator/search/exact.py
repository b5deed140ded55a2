"""Exact search: the winner that a full search would pick, without finishing the cells that cannot be it.

Loss only grows. So a cell whose loss so far is already behind a complete cell's total has lost, whatever it would
answer next. All else here only decides the order of work, and cannot change the winner.
"""

import numpy as np
from numpy.typing import NDArray

from orchestrator.search import BASELINE, WORST, Board, Pairs, Search

# How far past the leader's loss a round takes cells. Small rounds share less work, but while the leader has made
# hardly any mistake, one more is enough to put a cell behind.
FIRST_STEP, GROWTH, LONGEST_STEP = 0.9, 0.2, 0.015  # in mistakes; as shares of that loss, and of the samples
ROUND = 1.5  # A round's pairs in one group, for each sample of the split
CLEAN = 0.1  # mistakes for each sample seen
LEAST_EXPECTED = 0.03  # Even the easiest sample trips some cells, and a round must end.


def wanted(board: Board) -> Pairs:
    want = np.zeros_like(board.taken)
    want[BASELINE] = ~board.taken[BASELINE]
    if want.any():  # The baseline goes first, to tell hard samples from easy ones.
        return want
    longest = max(1.0, LONGEST_STEP * board.loss.shape[1]) * WORST
    for group in board.groups:
        alive, best = contenders(board, group)
        if not alive.any():
            continue
        expected = expected_loss(board, group)
        order = np.argsort(-expected, kind="stable")  # Hard samples first, where losers show.
        on_its_way = board.taken[group] & ~board.known(group)
        projected = board.loss_so_far(group) + on_its_way @ expected
        least = projected[alive].min()
        ceiling = min(least + min(FIRST_STEP * WORST + GROWTH * least, longest), best + FIRST_STEP * WORST)
        untaken = ~board.taken[group][:, order] & alive[:, None]
        cost = untaken * expected[order]
        runs = untaken & (projected[:, None] + cost.cumsum(axis=1) - cost <= ceiling)
        # A leader whose run has been nearly clean at least doubles what it has seen.
        seen = board.taken[group].sum(axis=1)
        clean = (projected == least) & (projected <= CLEAN * seen * WORST)
        runs |= untaken & clean[:, None] & (untaken.cumsum(axis=1) <= seen[:, None])
        # Only the first few go on, since one that ends without a loss spares all that follow it in the order of ties.
        queue = np.argsort(projected, kind="stable")
        lengths = runs.sum(axis=1)[queue]
        runs[queue[lengths.cumsum() - lengths >= ROUND * board.loss.shape[1]]] = False
        want[group, order] = runs
    return want


def contenders(board: Board, group: slice) -> tuple[NDArray[np.bool_], float]:
    """Return which cells have samples left and could still win, and the least total of any complete cell."""
    loss, unfinished = board.loss_so_far(group), ~board.taken[group].all(axis=1)
    totals = np.where(board.known(group).all(axis=1), loss, np.inf)
    best = int(totals.argmin())
    ahead = (loss < totals[best]) | ((loss == totals[best]) & (np.arange(len(loss)) < best))
    return unfinished & ahead, float(totals[best])


def expected_loss(board: Board, group: slice) -> NDArray[np.float64]:
    """Guess each sample's loss from the cells that have seen it, or else from the baseline and how sure that was."""
    flips = 0.5 * np.exp(-np.nan_to_num(board.margin.astype(np.float64), nan=1.0))
    baseline = board.loss[BASELINE].clip(0)
    prior = baseline * (1 - flips) + (WORST - baseline) * flips
    seen = (board.loss[group].clip(0).sum(axis=0, dtype=np.int64) + 2 * prior) / (board.known(group).sum(axis=0) + 2)
    # Whole numbers, so that `wanted` adds them up without rounding.
    expected: NDArray[np.float64] = np.rint(seen * (1 - LEAST_EXPECTED) + LEAST_EXPECTED * WORST)
    return expected


def remaining(board: Board) -> int:
    open_pairs = (~board.taken[group][contenders(board, group)[0]] for group in board.groups)
    return int((~board.taken[BASELINE]).sum() + sum(pairs.sum() for pairs in open_pairs))


SEARCH = Search(wanted, remaining=remaining)
