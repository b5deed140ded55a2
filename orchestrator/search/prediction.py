"""Predict each cell's total score on a split from the few samples that it has answered."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from orchestrator.search import regression
from orchestrator.search.board import BASELINE, FAILED, UNKNOWN, WORST, Board, Floats, Indices, Pairs
from orchestrator.search.regression import Fit

PAIRS_AT_ONCE = 1 << 20
LARGEST_MARGIN = 20.0  # in nats
# How far a cell is likely to favour the right answer, to stretch all margins, to lean towards one kind of answer, and
# to move the samples on which the baseline gave no answer. Each is a share of the cell's scale.
FAVOUR = 0.4
STRETCH = 0.7
LEAN = 0.8
FORMAT = 0.7
RESCORE = 0.7  # the same, without margins: to win what the baseline lost, or to lose what it won


@dataclass(frozen=True)
class Prediction:
    """A total counts samples: each adds its score, as a share of the best there is."""

    total: Floats  # [cells]
    deviation: Floats
    fit: Fit


@dataclass(frozen=True)
class Outcomes:
    """What is expected of some cells on every sample. Each is [cells, samples]."""

    scores: Floats
    slopes: Floats  # of a score against its shift
    variances: Floats


class Predictor:
    """Predicts graded scores and free text, from each cell's paired differences from the baseline's score."""

    probes = 8  # samples for each cell in the first round
    probe_pool = 8  # They are drawn from this many.
    least_shift = 0.15  # A few samples often show no change of score where more would.

    def __init__(self, board: Board, group: slice) -> None:
        self.board = board
        self.group = group
        self.basis = regression.cell_basis(board.layer[group], board.alpha[group])
        self.baseline = self._values(BASELINE, np.arange(board.loss.shape[1]))
        self.features = self._features()
        self.can_be_answered = board.loss[BASELINE] != FAILED

    def _scores(self, rows: Indices | int, columns: Indices) -> Floats:
        return 1 - self.board.loss[rows, columns].clip(max=WORST) / WORST

    def _values(self, rows: Indices | int, columns: Indices) -> Floats:
        """The quantity whose shifts are fitted."""
        return self._scores(rows, columns)

    def _features(self) -> Floats:
        return RESCORE * np.column_stack([1 - self.baseline, self.baseline])

    def _outcomes(self, fit: Fit, cells: slice) -> Outcomes:
        means = self.baseline + fit.weights[cells] @ self.features.T
        ones = np.ones_like(means)
        return Outcomes(means.clip(0, 1), ones, fit.noise[cells, None] * ones)

    def first_doubt(self) -> Floats:
        """How much each sample would tell of a cell that has answered none."""
        return self.can_be_answered.astype(float)

    def doubt(self, prediction: Prediction, cell: int) -> Floats:
        """How unsure a cell's score on each sample is."""
        return self._outcomes(prediction.fit, slice(cell, cell + 1)).variances[0] * self.can_be_answered

    def predict(self, seen: Pairs) -> Prediction:
        """Heed only the pairs in `seen`, which is [the group's cells, samples] and has some in every row."""
        cells, columns = np.nonzero(seen)
        rows = self.group.start + cells
        shifts = self._values(rows, columns) - self.baseline[columns]
        fit = regression.fit(cells, self.features[columns], shifts, self.basis, self.least_shift)

        total = np.bincount(cells, self._scores(rows, columns)).astype(np.float64)
        variance = np.zeros(len(seen))
        step = max(1, PAIRS_AT_ONCE // seen.shape[1])
        for start in range(0, len(seen), step):
            part = slice(start, start + step)
            unseen = ~seen[part] & self.can_be_answered
            outcomes = self._outcomes(fit, part)
            total[part] += (unseen * outcomes.scores).sum(axis=1)
            gradient = (unseen * outcomes.slopes) @ self.features
            of_weights = np.einsum("ci,cij,cj->c", gradient, fit.covariance[part], gradient)
            variance[part] = of_weights.clip(0) + (unseen * outcomes.variances).sum(axis=1)
        return Prediction(total, np.sqrt(variance), fit)


class MarginPredictor(Predictor):
    """Predicts right and wrong answers from shifts in margin. Most samples are too far from zero to change."""

    probes = 2
    least_shift = 0.02

    def _values(self, rows: Indices | int, columns: Indices) -> Floats:
        """A margin takes its sign from the score, since a reply may begin well and still be marked wrong."""
        usual = np.nanmedian(np.abs(self.board.margin[BASELINE], dtype=np.float64))
        sizes = np.nan_to_num(np.abs(self.board.margin[rows, columns], dtype=np.float64), nan=usual)
        return np.where(self._scores(rows, columns) > 0.5, 1, -1) * sizes.clip(max=LARGEST_MARGIN)

    def _features(self) -> Floats:
        gold, rival = self.board.contrast.T
        kinds = np.arange(self.board.contrast.max() + 1)
        leanings = (gold[:, None] == kinds).astype(float) - (rival[:, None] == kinds)
        margins = self.baseline / np.sqrt(np.mean(self.baseline**2) + self.least_shift**2)
        has_no_answer = gold == UNKNOWN
        return np.column_stack([np.full(len(gold), FAVOUR), STRETCH * margins, LEAN * leanings, FORMAT * has_no_answer])

    def _outcomes(self, fit: Fit, cells: slice) -> Outcomes:
        means = self.baseline + fit.weights[cells] @ self.features.T
        products = (self.features[:, :, None] * self.features[:, None, :]).reshape(len(self.features), -1)
        of_weights = fit.covariance[cells].reshape(len(means), -1) @ products.T
        deviations = np.sqrt(fit.noise[cells, None] + of_weights)
        chances = ndtr(means / deviations)
        slopes = np.exp(-((means / deviations) ** 2) / 2) / (deviations * np.sqrt(2 * np.pi))
        return Outcomes(chances, slopes, chances * (1 - chances))

    def first_doubt(self) -> Floats:
        return self.can_be_answered / (1 + np.abs(self.baseline))


def predictor_for(board: Board, group: slice) -> Predictor:
    has_margins = np.mean(board.contrast[:, 0] != UNKNOWN) >= 0.5
    return MarginPredictor(board, group) if has_margins else Predictor(board, group)
