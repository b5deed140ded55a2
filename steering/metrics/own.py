"""A user's own metric: a function of a reply and the gold answers, from 0 to 1, or None if the reply is unclear."""

from numbers import Real

import numpy as np

from steering.errors import InputError
from steering.metrics import Metric, Rubric
from steering.plugins import Plugin


def metric(plugin: Plugin) -> Metric:
    def score(reply: str, rubric: Rubric) -> float | None:
        value = plugin(reply, list(rubric.golds))
        if value is None:
            return None
        if not isinstance(value, Real | np.bool_) or not 0 <= float(value) <= 1:  # Exact search relies on the bounds.
            raise InputError(f"{plugin.name} gave {value!r:.40} for {reply!r:.60}; expected 0 to 1, or None")
        return float(value)

    return Metric(plugin.key, score=score)
