"""A user's own metric: a function that gives a reply a score from 0 to 1, or None if the reply is unclear."""

from functools import cache
from inspect import Parameter
from numbers import Real
from typing import Any

import numpy as np

from steering.errors import InputError
from steering.metrics import Metric, Rubric
from steering.plugins import Plugin

BY_NAME = ("question", "columns")


@cache
def metric(plugin: Plugin) -> Metric:
    """The function's first parameter gets the reply. The first other that is not in BY_NAME gets the gold answers."""
    parameters = plugin.parameters
    names = [parameter.name for parameter in parameters[1:]]
    later = [each for each in parameters if each is not parameters[0] or each.kind == Parameter.VAR_POSITIONAL]
    for_golds = next((each for each in later if each.name not in BY_NAME and each.kind != Parameter.VAR_KEYWORD), None)

    def call(reply: str, rubric: Rubric) -> Any:
        given: dict[str, Any] = {"question": rubric.question, "columns": dict(rubric.columns)}
        named = {name: value for name, value in given.items() if name in names}
        if not for_golds or not rubric.golds:
            return plugin(reply, **named)
        if for_golds is later[0] and for_golds.kind != Parameter.KEYWORD_ONLY:
            return plugin(reply, list(rubric.golds), **named)
        return plugin(reply, **named, **{for_golds.name: list(rubric.golds)})

    def score(reply: str, rubric: Rubric) -> float | None:
        value = call(reply, rubric)
        if value is None:
            return None
        if not isinstance(value, Real | np.bool_) or not 0 <= float(value) <= 1:  # Exact search relies on the bounds.
            raise InputError(f"{plugin.name} gave {value!r:.40} for {reply!r:.60}; expected 0 to 1, or None")
        return float(value)

    needs_golds = for_golds is not None and for_golds.default is Parameter.empty
    return Metric(
        plugin.key,
        score=score,
        fewest_golds=int(needs_golds),
        reads_question="question" in names,
        reads_columns="columns" in names,
    )
