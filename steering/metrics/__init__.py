"""Metrics: read a reply as a person would, and compare it with the gold answer."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, Protocol

from steering.identity import key
from steering.metrics.reply import final_answer
from steering.plugins import Plugin
from steering.registry import METRICS

Reader = Callable[[str, tuple[str, ...]], Hashable | None]  # text, choices -> what it says, or None if unclear


class Corpus(Protocol):
    """What a metric learns from the gold answers of a whole split."""

    @property
    def key(self) -> int: ...


def whole(text: str, choices: tuple[str, ...]) -> str | None:
    return text.strip() or None


@dataclass(frozen=True)
class Metric:
    version: int  # Raising it rescores stored replies, with no model.
    read: Reader = whole
    read_gold: Reader | None = None  # if it differs
    read_strictly: Reader | None = None  # under `parse: strict`, if it differs
    # What a reply says, and its rubric -> the score. Without it there is one gold answer, which a reply must equal.
    score: Callable[[Any, "Rubric"], float | None] | None = None
    fewest_golds: int = 1
    best: float = 1.0  # No score is higher.
    survey: Callable[[Sequence[tuple[str, ...]]], Corpus] | None = None
    is_numeric: bool = False  # whether it compares numbers by value


@dataclass(frozen=True)
class Rubric:
    """All that decides the score of a reply."""

    metric_name: str
    golds: tuple[str, ...]
    choices: tuple[str, ...] = ()
    strict: bool = False
    corpus: Corpus | None = None
    plugin: Plugin | None = None
    unclear_replies: frozenset[str] = frozenset()  # letters that are one option's label and another's text

    @cached_property
    def metric(self) -> Metric:
        return load_metric(self.metric_name, self.plugin)

    @cached_property
    def key(self) -> int:
        metric = (self.metric_name, self.metric.version, self.strict and not self.plugin)
        extras = [sorted(self.unclear_replies)] if self.unclear_replies else []
        return key("rubric", metric, self.golds, self.choices, self.corpus and self.corpus.key, *extras)

    @cached_property
    def expected(self) -> Hashable | None:
        return (self.metric.read_gold or self.metric.read)(self.golds[0], self.choices)

    def read(self, reply: str) -> Hashable | None:
        """Return what a reply says, or None if that is unclear."""
        if self.strict or self.plugin:  # These rules take the reply as it stands.
            return (self.metric.read_strictly or self.metric.read)(reply, self.choices)
        # An answer that is asked for may itself look like JSON, or like a tag.
        answer = reply if reply in self.golds or reply in self.choices else final_answer(reply)
        if answer is None or answer.strip("*. ").upper() in self.unclear_replies:
            return None
        return self.metric.read(answer, self.choices)

    def grade(self, reply: str) -> tuple[str, float]:
        """Return the outcome and the score."""
        said = self.read(reply)
        if said is None:
            return "unparsed", 0.0
        score = self.metric.score(said, self) if self.metric.score else float(said == self.expected)
        return ("unparsed", 0.0) if score is None else ("ok", score)


def load_metric(name: str, plugin: Plugin | None) -> Metric:
    metric: Metric = resolve_name("steering.metrics.own:metric")(plugin) if plugin else METRICS.load(name)
    return metric
