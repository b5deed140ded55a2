"""Exact search: the winner that a full search would pick, without finishing the cells that cannot be it.

Loss only grows. So a cell whose loss so far is already behind a complete cell's total has lost, whatever it would
answer next. All else here only decides the order of work, and cannot change the winner.
"""

import numpy as np
from numpy.typing import NDArray

from orchestrator.search import Search
from orchestrator.search.board import BASELINE, WORST, Board, Pairs, Totals

# How far past the leader's loss a round takes cells. Small rounds share less work, but while the leader has made
# hardly any mistake, one more is enough to put a cell behind.
FIRST_STEP = 0.9  # mistakes
GROWTH = 0.2  # as a share of the leader's loss
LONGEST_STEP = 0.015  # as a share of the samples
ROUND = 1.5  # A round's pairs in one group, for each sample of the split
CLEAN = 0.1  # mistakes for each sample seen
LEAST_EXPECTED = 0.03  # Even the easiest sample trips some cells, and a round must end.
# For estimates
USUAL_SHARE = 0.35  # of all pairs, at a baseline near 75%
PAIRS_PER_MISTAKE = 1.3  # since hard samples come first
PRIOR_MISTAKES = 2  # how many it takes to show that a cell is better or worse than the rest


class ExactSearch(Search):
    def wanted(self) -> Pairs:
        board = self.board
        want = np.zeros_like(board.taken)
        want[BASELINE] = ~board.taken[BASELINE]
        if want.any():  # The baseline goes first, to tell hard samples from easy ones.
            return want
        totals = board.totals()
        for group in board.groups:
            want[group] = _next_round(board, totals, group)
        return want

    @staticmethod
    def remaining(totals: Totals) -> int:
        pairs = totals.untaken[BASELINE]
        for group in totals.groups:
            alive, _ = contenders(totals, group)
            pairs += totals.untaken[group][alive].sum()
        return int(pairs)

    @classmethod
    def expected(cls, totals: Totals) -> int:
        baseline = int(totals.untaken[BASELINE])
        return baseline + round(USUAL_SHARE * (cls.remaining(totals) - baseline))

    def forecast(self, totals: Totals) -> int:
        if totals.known[BASELINE] < totals.samples:
            return self.expected(totals)
        return sum(_likely_pairs(self.board, totals, group) for group in totals.groups)


def _likely_pairs(board: Board, totals: Totals, group: slice) -> int:
    """The likely winner answers every sample, and each other cell runs until it has lost more than that one will."""
    alive, best = contenders(totals, group)
    if not alive.any():
        return 0
    loss = totals.loss[group]
    untaken = totals.untaken[group]
    expected = expected_loss(board, group)
    known = board.known(group)
    prior = PRIOR_MISTAKES * WORST
    against_expected = (loss + prior) / (known @ expected + prior)
    final = np.where(alive, loss + against_expected * (~known @ expected), np.inf)

    favourite = final.argmin()
    mistakes = (min(best, final[favourite]) - loss).clip(0) / WORST
    pairs = np.minimum(untaken, PAIRS_PER_MISTAKE * mistakes + 1)
    if final[favourite] < best:
        pairs[favourite] = untaken[favourite]
    return int(pairs[alive].sum())


def _next_round(board: Board, totals: Totals, group: slice) -> Pairs:
    taken = board.taken[group]
    want = np.zeros_like(taken)
    alive, best = contenders(totals, group)
    if not alive.any():
        return want

    # Each cell's loss, once the answers that are on their way have come in.
    expected = expected_loss(board, group)
    on_its_way = taken & ~board.known(group)
    projected = totals.loss[group] + on_its_way @ expected
    least = projected[alive].min()

    # A cell runs on until its loss should pass the ceiling. Hard samples come first, since losers show there.
    longest = max(1.0, LONGEST_STEP * totals.samples) * WORST
    step = min(FIRST_STEP * WORST + GROWTH * least, longest)
    ceiling = min(least + step, best + FIRST_STEP * WORST)
    order = np.argsort(-expected, kind="stable")
    untaken = ~taken[:, order] & alive[:, None]
    cost = untaken * expected[order]
    runs = untaken & (projected[:, None] + cost.cumsum(axis=1) - cost <= ceiling)

    # A leader whose run has been nearly clean at least doubles what it has seen.
    seen = totals.taken[group]
    clean = (projected == least) & (projected <= CLEAN * seen * WORST)
    runs |= untaken & clean[:, None] & (untaken.cumsum(axis=1) <= seen[:, None])

    # Only the first few go on, since one that ends without a loss spares all that follow it in the order of ties.
    ranking = np.argsort(projected, kind="stable")
    lengths = runs.sum(axis=1)[ranking]
    runs[ranking[lengths.cumsum() - lengths >= ROUND * totals.samples]] = False
    want[:, order] = runs
    return want


def contenders(totals: Totals, group: slice) -> tuple[NDArray[np.bool_], float]:
    """Return which cells have samples left and could still win, and the least total of any complete cell."""
    loss = totals.loss[group]
    final = np.where(totals.known[group] == totals.samples, loss, np.inf)
    best = int(final.argmin())
    wins_a_tie = np.arange(len(loss)) < best
    ahead = (loss < final[best]) | ((loss == final[best]) & wins_a_tie)
    return (totals.untaken[group] > 0) & ahead, float(final[best])


def expected_loss(board: Board, group: slice) -> NDArray[np.float64]:
    """Guess each sample's loss from the cells that have seen it, or else from the baseline and how sure that was."""
    flips = 0.5 * np.exp(-np.nan_to_num(np.abs(board.margin[BASELINE], dtype=np.float64), nan=1.0))
    baseline = board.loss[BASELINE].clip(0)
    prior = baseline * (1 - flips) + (WORST - baseline) * flips
    seen = (board.loss[group].clip(0).sum(axis=0, dtype=np.int64) + 2 * prior) / (board.known(group).sum(axis=0) + 2)
    # Whole numbers, so that `wanted` adds them up without rounding.
    expected: NDArray[np.float64] = np.rint(seen * (1 - LEAST_EXPECTED) + LEAST_EXPECTED * WORST)
    return expected
