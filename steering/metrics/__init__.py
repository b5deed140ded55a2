"""Metrics: read a reply as a person would, and compare it with the gold answer."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from pkgutil import resolve_name
from string import ascii_uppercase
from typing import Any, NamedTuple, Protocol

from steering.identity import key
from steering.metrics.reply import final_answer
from steering.plugins import Plugin
from steering.registry import METRICS

GRADES_VERSION = 2  # Raise it when a grade holds more. Stored replies are then scored again, with no model.

Reader = Callable[[str, tuple[str, ...]], Hashable | None]  # text, choices -> what it says, or None if unclear


class Corpus(Protocol):
    """What a metric learns from the gold answers of a whole split."""

    @property
    def key(self) -> int: ...


def whole(text: str, choices: tuple[str, ...]) -> str | None:
    return text.strip() or None


class Grade(NamedTuple):
    outcome: str  # ok or unparsed
    score: float
    parsed: str | None = None  # what the reply was taken to say
    recall: float | None = None  # of the gold answers, where they are things that a reply should name
    is_looping: bool = False


UNPARSED = Grade("unparsed", 0.0)


def as_said(said: Any, rubric: "Rubric") -> str:
    return str(said)


def as_option(said: int, rubric: "Rubric") -> str:
    return rubric.choices[said] if rubric.choices else ascii_uppercase[said]


@dataclass(frozen=True)
class Metric:
    version: int  # Raising it rescores stored replies, with no model.
    read: Reader = whole
    read_gold: Reader | None = None  # if it differs
    read_strictly: Reader | None = None  # under `parse: strict`, if it differs
    # What a reply says, and its rubric -> the score. Without it there is one gold answer, which a reply must equal.
    score: Callable[[Any, "Rubric"], float | None] | None = None
    recall: Callable[[Any, "Rubric"], float | None] | None = None
    spell: Callable[[Any, "Rubric"], str | None] = as_said  # what a reply says, for the column `parsed`
    fewest_golds: int = 1
    best: float = 1.0  # No score is higher.
    survey: Callable[[Sequence[tuple[str, ...]]], Corpus] | None = None
    is_numeric: bool = False  # whether it compares numbers by value
    has_options: bool = False  # whether what a reply says is one of the choices
    reads_logprobs: bool = False  # of the options, and not the reply
    reads_question: bool = False
    reads_columns: bool = False


@dataclass(frozen=True)
class Judging:
    """An LLM, and what it is to grade replies by."""

    model: str
    rubric: str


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
    question: str = ""  # This and the next are there only if the metric reads them.
    columns: tuple[tuple[str, str], ...] = ()
    judging: Judging | None = None

    @cached_property
    def metric(self) -> Metric:
        return load_metric(self.metric_name, self.plugin)

    @cached_property
    def key(self) -> int:
        metric = (self.metric_name, self.metric.version, self.strict and not self.plugin)
        answers = (self.golds, self.choices, sorted(self.unclear_replies), self.corpus and self.corpus.key)
        judging = self.judging and astuple(self.judging)
        return key("rubric", GRADES_VERSION, metric, answers, self.question, self.columns, judging)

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

    def assess(self, reply: str) -> Grade:
        metric = self.metric
        said = self.read(reply)
        if said is None:
            return UNPARSED
        score = metric.score(said, self) if metric.score else float(said == self.expected)
        if score is None:
            return UNPARSED
        recall = metric.recall(said, self) if metric.recall else None
        return Grade("ok", score, metric.spell(said, self), recall)

    def grade(self, reply: str) -> tuple[str, float]:
        """Return just the outcome and the score."""
        return self.assess(reply)[:2]


def load_metric(name: str, plugin: Plugin | None) -> Metric:
    metric: Metric = resolve_name("steering.metrics.own:metric")(plugin) if plugin else METRICS.load(name)
    return metric
