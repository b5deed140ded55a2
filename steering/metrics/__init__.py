"""Metrics: read a reply as a person would, and compare it with the gold answer."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

from steering.identity import key
from steering.registry import METRICS

Reader = Callable[[str, tuple[str, ...]], Hashable | None]  # text, choices -> what it says, or None if unclear


@dataclass(frozen=True)
class Metric:
    version: int  # Raising it rescores stored replies, with no model.
    read: Reader
    read_gold: Reader | None = None  # if stricter


@dataclass(frozen=True)
class Rubric:
    """All that decides the score of a reply."""

    metric_name: str
    gold: str
    choices: tuple[str, ...]

    @cached_property
    def metric(self) -> Metric:
        metric: Metric = METRICS.load(self.metric_name)
        return metric

    @cached_property
    def key(self) -> int:
        return key("rubric", self.metric_name, self.metric.version, self.gold, self.choices)

    @cached_property
    def expected(self) -> Hashable | None:
        return (self.metric.read_gold or self.metric.read)(self.gold, self.choices)

    def grade(self, reply: str) -> tuple[str, float]:
        """Return the outcome and the score."""
        said = self.metric.read(reply, self.choices)
        return ("unparsed", 0.0) if said is None else ("ok", float(said == self.expected))
