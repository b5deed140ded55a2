"""Samples: a dataset's items with their final prompts, rubrics and keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from steering.datasets import Item
from steering.errors import InputError
from steering.identity import key
from steering.metrics import Rubric, choice
from steering.pictures import Picture


@dataclass(frozen=True)
class Sample:
    id: str
    split: str
    pictures: tuple[Picture, ...]
    prompt: str
    max_new_tokens: int
    rubric: Rubric

    @property
    def fixed(self) -> bool:
        """Whether each cell must run in one fixed way, so that its reply reproduces even in bfloat16."""
        return self.split == "test"

    @cached_property
    def key(self) -> int:
        """The input key: all that can change an answer on the sample's side."""
        return key("input", [p.digest for p in self.pictures], self.prompt, self.max_new_tokens, self.fixed)


def pose(items: Sequence[Item], metric: str, instruction: str, list_choices: bool, max_new_tokens: int) -> list[Sample]:
    samples = []
    first_seen: dict[object, Item] = {}
    for item in items:
        question = item.question + (choice.listing(item.choices) if list_choices else "")
        prompt = f"{instruction} {question}" if instruction else question
        rubric = Rubric(metric, item.answer, item.choices or choice.listed_in(item.question))
        if rubric.expected is None:
            among = f" among the choices {list(rubric.choices)}" if metric == "choice" else ""
            raise InputError(f"{item.where}: the metric '{metric}' cannot read the answer '{item.answer}'{among}")
        if (twin := first_seen.setdefault((item.pictures, prompt), item)).split != item.split:
            raise InputError(f"{item.where}: this {item.split} sample is also in {twin.split}, at {twin.where}")
        samples.append(Sample(item.id, item.split, item.pictures, prompt, max_new_tokens, rubric))
    return samples
