"""Predict right and wrong answers from shifts in margin. Most samples are too far from zero to change.

A reply that gives no clear answer has no margin. So two rates are estimated besides: how often a cell keeps a clear
answer where the baseline gave one, and how often it is right where the baseline gave none.
"""

import numpy as np
from scipy.special import ndtr

from orchestrator.search import regression
from orchestrator.search.board import BASELINE, UNKNOWN, Board, Floats, Pairs
from orchestrator.search.prediction import Prediction, Predictor, parts_of, shares_of
from orchestrator.search.regression import Fit

LARGEST_MARGIN = 20.0  # in nats
LEAST_SHIFT = 0.02
# How far a cell is likely to favour the right answer, to stretch all margins, and to lean towards one kind of answer.
# Each is a share of the cell's scale.
FAVOUR = 0.4
STRETCH = 0.7
LEAN = 0.8
# The least prior for each rate, and how many samples it is worth. A good cell may lie amid broken ones.
KEEPING = {"least": 0.3, "prior_samples": 1}
MENDING = {"least": 0.1, "prior_samples": 4}


def has_margins(board: Board) -> bool:
    return bool(np.mean(board.contrast[:, 0] != UNKNOWN) >= 0.5)


def _is_clear(margins: Floats, scores: Floats) -> Pairs:
    """A reply may also begin well and still be marked wrong."""
    return np.where(scores > 0.5, margins >= 0, margins <= 0)


class MarginPredictor(Predictor):
    probes = 2
    persistence = 0.4

    def __init__(self, board: Board, group: slice) -> None:
        super().__init__(board, group)
        margins = board.margin[BASELINE].astype(np.float64).clip(-LARGEST_MARGIN, LARGEST_MARGIN)
        self.is_clear = _is_clear(margins, shares_of(board.loss[BASELINE]))
        self.is_unclear = ~self.is_clear & self.can_be_answered
        self.baseline = np.where(self.is_clear, margins, 0)

        gold, rival = board.contrast.T
        kinds = np.arange(board.contrast.max() + 1)
        leanings = (gold[:, None] == kinds).astype(float) - (rival[:, None] == kinds)
        relative = self.baseline / np.sqrt(np.mean(self.baseline**2) + LEAST_SHIFT**2)
        self.features = np.column_stack([np.full(len(gold), FAVOUR), STRETCH * relative, LEAN * leanings])
        self.products = (self.features[:, :, None] * self.features[:, None, :]).reshape(len(gold), -1)

    def first_doubt(self) -> Floats:
        return self.is_clear / (1 + np.abs(self.baseline))

    def predict(self, seen: Pairs) -> Prediction:
        cells, columns = np.nonzero(seen)
        scores = shares_of(self.board.loss[self.group][seen])
        margins = self.board.margin[self.group][seen].astype(np.float64).clip(-LARGEST_MARGIN, LARGEST_MARGIN)
        was_clear = self.is_clear[columns]
        was_unclear = self.is_unclear[columns]
        is_clear = _is_clear(margins, scores)
        both = was_clear & is_clear
        shifts = margins - self.baseline[columns]
        fit = regression.fit(cells[both], self.features[columns[both]], shifts[both], self.basis, LEAST_SHIFT)
        is_kept = (is_clear | (scores > 0.5)).astype(float)
        keeping = regression.rates(cells[was_clear], is_kept[was_clear], self.basis, **KEEPING)
        mending = regression.rates(cells[was_unclear], scores[was_unclear], self.basis, **MENDING)

        right, variance = self._right_if_kept(fit, seen)
        kept = keeping.mean
        of_keeping = right**2 * keeping.variance + right * kept * (1 - kept)
        most_of_keeping = (right * (1 - kept) / 2) ** 2  # Two deviations must not reach past keeping every answer.
        unclear = np.count_nonzero(~seen & self.is_unclear, axis=1)
        doubt_if_unclear = mending.mean * (1 - mending.mean)
        of_mending = unclear**2 * mending.variance + unclear * doubt_if_unclear
        total = regression.by_cell(cells, scores, len(seen)) + kept * right + mending.mean * unclear
        variance = kept**2 * variance + np.minimum(of_keeping, most_of_keeping) + of_mending

        def doubt(cell: int) -> Floats:
            [chances], _ = self._chances(fit, slice(cell, cell + 1))
            chances *= kept[cell]
            return np.where(self.is_clear, chances * (1 - chances), self.is_unclear * doubt_if_unclear[cell])

        return Prediction(total, np.sqrt(variance), doubt)

    def _right_if_kept(self, fit: Fit, seen: Pairs) -> tuple[Floats, Floats]:
        """Return how many of the unseen, clear samples each cell would get right, and the variance of that."""
        right = np.zeros(len(seen))
        variance = np.zeros(len(seen))
        for part in parts_of(seen):
            unseen = ~seen[part] & self.is_clear
            chances, slopes = self._chances(fit, part)
            right[part] = (unseen * chances).sum(axis=1)
            of_weights = fit.variance_along((unseen * slopes) @ self.features, part)
            variance[part] = of_weights + (unseen * chances * (1 - chances)).sum(axis=1)
        return right, variance

    def _chances(self, fit: Fit, cells: slice) -> tuple[Floats, Floats]:
        """Return the chance that each margin is above zero, and its slope against a shift: [cells, samples]."""
        means = self.baseline + fit.weights[cells] @ self.features.T
        of_weights = fit.covariance[cells].reshape(len(means), -1) @ self.products.T
        deviations = np.sqrt(fit.noise[cells, None] + of_weights)
        standard = means / deviations
        return ndtr(standard), np.exp(-(standard**2) / 2) / (deviations * np.sqrt(2 * np.pi))
