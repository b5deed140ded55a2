"""The bias control: the unsteered model, with one constant added to the log-probability of each answer.

Steering often does no more than make a model favour one answer. This gets that gain without any steering.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

CANDIDATES = 101  # for one offset at a time
ROUNDS = 3
MOST_SAMPLES = 4000  # to fit on

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Option:
    logprob: float
    is_right: bool
    labels: tuple[str, ...]  # Each has an offset, such as one for "yes" and one for "(A)". The first names the answer.


@dataclass(frozen=True)
class Outcome:
    """What the unsteered model made of one sample. It has no options if its reply began none of them."""

    score: float
    options: Sequence[Option] = ()


class Outcomes:
    """A split's outcomes, as arrays of [samples, options]."""

    def __init__(self, outcomes: Sequence[Outcome], is_graded: bool) -> None:
        """A graded score is the right option's share of the probability. Otherwise the likeliest option counts."""
        self.outcomes = outcomes
        self.is_graded = is_graded
        self.real_scores = np.array([outcome.score for outcome in outcomes])
        self.has_options = np.array([bool(outcome.options) for outcome in outcomes])
        shape = len(outcomes), max(1, *(len(outcome.options) for outcome in outcomes))
        self.logprobs = np.full(shape, -1e9)
        self.is_right = np.zeros(shape, bool)
        self.has_label: dict[str, NDArray[np.bool_]] = {}
        for row, outcome in enumerate(outcomes):
            for column, option in enumerate(outcome.options):
                self.logprobs[row, column] = max(option.logprob, -1e9)
                self.is_right[row, column] = option.is_right
                for label in option.labels:
                    self.has_label.setdefault(label, np.zeros(shape, bool))[row, column] = True

    def shifted(self, offsets: Mapping[str, float]) -> Floats:
        return self.logprobs + sum(offsets.get(label, 0.0) * mask for label, mask in self.has_label.items())

    def scores(self, logprobs: Floats) -> Floats:
        """A sample whose likeliest option stays the same keeps the score of its real reply."""
        if self.is_graded:
            shares = np.exp(logprobs - np.logaddexp.reduce(logprobs, axis=1, keepdims=True))
            return np.where(self.has_options, (shares * self.is_right).sum(1), self.real_scores)
        chosen = logprobs.argmax(1)
        is_right = self.is_right[np.arange(len(chosen)), chosen]
        return np.where(chosen == self.logprobs.argmax(1), self.real_scores, is_right)

    def favoured(self, offsets: Mapping[str, float]) -> str | None:
        """Name the answer that these offsets make more frequent by the most."""
        gained = self._answers(self.shifted(offsets)) - self._answers(self.logprobs)
        return max(gained, key=gained.__getitem__, default=None)

    def _answers(self, logprobs: Floats) -> Counter[str]:
        chosen = zip(self.outcomes, logprobs.argmax(1), strict=True)
        return Counter(outcome.options[column].labels[0] for outcome, column in chosen if outcome.options)


def fit(outcomes: Sequence[Outcome], is_graded: bool) -> dict[str, float]:
    """Find offsets that raise the mean score, by moving each in turn to its best value."""
    split = Outcomes(outcomes[:: 1 + len(outcomes) // MOST_SAMPLES], is_graded)
    offsets = dict.fromkeys(sorted(split.has_label), 0.0)
    for _ in range(ROUNDS):
        for label in offsets:
            offsets[label] += _best_change(split, split.shifted(offsets), split.has_label[label])
    return offsets


def _best_change(split: Outcomes, logprobs: Floats, mask: NDArray[np.bool_]) -> float:
    """Try changes between those at which some sample's answer would turn. Of equally good ones, take the middle."""
    rows = mask.any(1)
    gaps = np.where(mask, -np.inf, logprobs)[rows].max(1) - np.where(mask, logprobs, -np.inf)[rows].max(1)
    turns = np.unique(gaps.clip(-100, 100))
    edges = np.concatenate([[turns[0] - 2], turns, [turns[-1] + 2]])
    changes = np.unique(np.quantile((edges[1:] + edges[:-1]) / 2, np.linspace(0, 1, CANDIDATES), method="nearest"))
    totals = np.array([split.scores(logprobs + change * mask).sum() for change in changes])
    if totals.max() <= split.scores(logprobs).sum() + 1e-9:
        return 0.0
    best = changes[totals == totals.max()]
    return float(best[len(best) // 2])
