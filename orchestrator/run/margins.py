"""Turn replies' log-probabilities into what a search works with.

A reply's margin is the log-probability of the right answer, less that of the likeliest other answer.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from steering.datasets.samples import Sample

MOST_KINDS = 12


def margins_of(logprobs: pa.MapArray, golds: pa.Array) -> NDArray[np.float64]:
    """Each row has its own gold answer. Its margin is NaN if it has no log-probability for that."""
    offsets = logprobs.offsets.to_numpy()
    entries = slice(offsets[0], offsets[-1])
    rows = np.repeat(np.arange(len(logprobs)), np.diff(offsets))
    values = logprobs.items[entries].to_numpy()
    is_gold = pc.equal(logprobs.keys[entries], golds.take(rows)).fill_null(False).to_numpy(zero_copy_only=False)

    gold = np.full(len(logprobs), np.nan)
    gold[rows[is_gold]] = values[is_gold]
    best_other = np.full(len(logprobs), -np.inf)
    np.maximum.at(best_other, rows[~is_gold], values[~is_gold])
    return gold - best_other


class AnswerKinds:
    """Sorts a split's answers into the kinds that a model may lean towards, such as "yes", or the second option."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples = samples
        names = sorted({answer.name for sample in samples for answer in sample.answer_set.answers})
        self.by_name = {name: kind for kind, name in enumerate(names)} if len(names) <= MOST_KINDS else None

    def contrast(self, column: int, logprobs: dict[str, float]) -> tuple[int, int] | None:
        """Return the kinds of a sample's right answer and of the likeliest other."""
        answer_set = self.samples[column].answer_set
        names = [answer.name for answer in answer_set.answers]
        if not answer_set.gold or logprobs.keys() != set(names):
            return None
        rival = max((name for name in names if name != answer_set.gold), key=logprobs.__getitem__)
        kinds = self.by_name or {name: min(place, MOST_KINDS - 1) for place, name in enumerate(names)}
        return kinds[answer_set.gold], kinds[rival]
