"""Predict each cell's total score on a split from the few samples that it has answered."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from orchestrator.search import regression
from orchestrator.search.board import BASELINE, FAILED, WORST, Board, Floats, Indices, Pairs

PAIRS_AT_ONCE = 1 << 20
RESCORE = 0.7  # how far a cell is likely to win what the baseline lost, or to lose what it won, as a share of its scale
LEAST_SHIFT = 0.15  # A few samples often show no change of score where more would.


@dataclass(frozen=True)
class Prediction:
    """A total counts samples: each adds its score, as a share of the best there is."""

    total: Floats  # [cells]
    deviation: Floats
    doubt: Callable[[int], Floats]  # how unsure a cell's score on each sample is


class Predictor:
    probes: int  # samples for each cell in the first round
    probe_pool = 8  # They are drawn from this many.
    persistence: float  # for estimates: how long contenders tend to last

    def __init__(self, board: Board, group: slice) -> None:
        self.board = board
        self.group = group
        self.basis = regression.cell_basis(board.layer[group], board.alpha[group])
        self.can_be_answered = board.loss[BASELINE] != FAILED

    def first_doubt(self) -> Floats:
        """How much each sample would tell of a cell that has answered none."""
        return self.can_be_answered.astype(float)

    def predict(self, seen: Pairs) -> Prediction:
        """Heed only the pairs in `seen`, which is [the group's cells, samples] and has some in every row."""
        raise NotImplementedError


class ScorePredictor(Predictor):
    """Predicts graded scores and free text, from each cell's paired differences from the baseline's score."""

    probes = 8
    persistence = 1.4

    def predict(self, seen: Pairs) -> Prediction:
        baseline = shares_of(self.board.loss[BASELINE])
        features = RESCORE * np.column_stack([1 - baseline, baseline])
        cells, columns = np.nonzero(seen)
        scores = shares_of(self.board.loss[self.group][seen])
        fit = regression.fit(cells, features[columns], scores - baseline[columns], self.basis, LEAST_SHIFT)

        total = regression.by_cell(cells, scores, len(seen))
        variance = np.zeros(len(seen))
        for part in parts_of(seen):
            unseen = ~seen[part] & self.can_be_answered
            expected = (baseline + fit.weights[part] @ features.T).clip(0, 1)
            total[part] += (unseen * expected).sum(axis=1)
            variance[part] = fit.variance_along(unseen @ features, part) + unseen.sum(axis=1) * fit.noise[part]
        return Prediction(total, np.sqrt(variance), lambda cell: self.first_doubt())


def shares_of(loss: Indices) -> Floats:
    return 1 - loss.clip(max=WORST) / WORST


def parts_of(pairs: Pairs) -> Iterator[slice]:
    """Cut a large group's cells into parts whose predictions fit in memory."""
    step = max(1, PAIRS_AT_ONCE // pairs.shape[1])
    return (slice(start, start + step) for start in range(0, len(pairs), step))
