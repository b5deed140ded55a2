"""Samples: a dataset's items with their final prompts, rubrics and keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from steering.datasets import Item
from steering.errors import InputError
from steering.identity import key
from steering.metrics import Rubric, choice, load_metric
from steering.pictures import Picture
from steering.plugins import Plugin


@dataclass(frozen=True)
class Sample:
    id: str
    split: str
    pictures: tuple[Picture, ...]
    lead: str  # the model's prefix and the task's instruction. A prompting cell's words go after it.
    question: str
    max_new_tokens: int
    rubric: Rubric
    watched: tuple[str, ...] = ()  # words whose probability of opening the reply is recorded
    chat: bool = True  # Otherwise the model continues the bare prompt.
    donors: tuple[str, ...] = ()  # other questions, whose states a cell may borrow: a donor, and perhaps a contrast

    @property
    def prompt(self) -> str:
        return spaced(self.lead, self.question)

    @property
    def fixed(self) -> bool:
        """Whether each cell must run in one fixed way, so that its reply reproduces even in bfloat16."""
        return self.split == "test"

    @cached_property
    def key(self) -> int:
        """The input key: all that can change an answer on the sample's side."""
        images = [picture.digest for picture in self.pictures]
        asked = self.lead, self.question, self.max_new_tokens, self.fixed, self.watched, self.chat, self.donors
        return key("input", images, *asked)


def spaced(*parts: str) -> str:
    return " ".join(filter(None, parts))


@dataclass(frozen=True)
class Task:
    """How a dataset's items are asked and marked."""

    metric: str
    instruction: str = ""
    list_choices: bool = False
    max_new_tokens: int = 20
    strict: bool = False
    chat: bool = True
    plugin: Plugin | None = None  # if the metric is the user's own

    def pose(self, items: Sequence[Item]) -> list[Sample]:
        metric = load_metric(self.metric, self.plugin)
        corpora = {
            split: metric.survey([item.answers for item in items if item.split == split]) if metric.survey else None
            for split in {item.split for item in items}
        }
        samples = []
        for item in items:
            choices = item.choices or choice.listed_in(item.question)
            rubric = Rubric(self.metric, item.answers, choices, self.strict, corpora[item.split], self.plugin)
            _check(rubric, item)
            if item.pictures and not self.chat:
                raise InputError(f"{item.where}: an image needs the model's own template, so leave 'chat' on")
            question = item.question + (choice.listing(item.choices) if self.list_choices else "")
            asked = self.instruction, question, self.max_new_tokens, rubric
            samples.append(Sample(item.id, item.split, item.pictures, *asked, chat=self.chat, donors=item.donors))
        return samples


def _check(rubric: Rubric, item: Item) -> None:
    start, count = f"{item.where}: the metric '{rubric.metric_name}'", len(item.answers)
    if count > 1 and not rubric.metric.score:
        raise InputError(f"{start} takes one answer, not a list")
    if count < rubric.metric.fewest_golds:
        raise InputError(f"{start} needs a list of at least {rubric.metric.fewest_golds} people's answers")
    if rubric.expected is None:
        among = f" among the choices {list(rubric.choices)}" if rubric.choices else ": give 'choices', or use 'exact'"
        among *= rubric.metric_name == "choice"
        raise InputError(f"{start} cannot read the answer '{item.answers[0]}'{among}")
