"""Triplets that have a right answer by size and by kind, and the prompts that ask them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from steering.datasets.samples import Sample
from steering.errors import InputError
from steering.framing import Framing
from steering.identity import key
from steering.metrics import Rubric
from steering.similarity.items import Thing, true_spaces

FEWEST_SPARE = 30  # triplets, from which worked examples are drawn
# The appendix's, to the letter.
INSTRUCTION = (
    "Choose the item that is most similar to the first item{}. "
    "Respond only with the name of the item exactly as written."
)


class Triplets:
    """Rows of a reference and two options. The first are for selection, the next for evaluation, the rest spare."""

    def __init__(self, things: Sequence[Thing], size_rule: str, selection: int, evaluation: int, seed: int) -> None:
        self.things = things
        self.names = [thing.name for thing in things]
        self.key = key("triplets", [vars(thing) for thing in things], size_rule, selection + evaluation, seed)
        a, b = np.triu_indices(len(things), 1)
        rows = np.column_stack(
            [np.repeat(range(len(things)), len(a)), np.tile(a, len(things)), np.tile(b, len(things))]
        )
        rng = np.random.default_rng(seed)
        rows = rng.permutation(rows[(rows[:, 0] != rows[:, 1]) & (rows[:, 0] != rows[:, 2])])
        rows = np.where(rng.random((len(rows), 1)) < 0.5, rows, rows[:, [0, 2, 1]])
        leads = {}  # by how much the second option is nearer
        for dimension, space in true_spaces(things, size_rule).items():
            apart = np.linalg.norm(space[:, None] - space, axis=2)
            leads[dimension] = apart[rows[:, 0], rows[:, 1]] - apart[rows[:, 0], rows[:, 2]]
        clear = np.all([np.abs(lead) > 1e-9 for lead in leads.values()], axis=0)
        self.rows = rows[clear]
        self.answers = {d: (lead[clear] > 0).astype(int) for d, lead in leads.items()}
        self.splits = {"train": range(selection), "test": range(selection, selection + evaluation)}
        self.spare = range(selection + evaluation, len(self.rows))
        if len(self.spare) < FEWEST_SPARE:
            needs = f"'selection' and 'evaluation' must leave {FEWEST_SPARE} of them for examples"
            raise InputError(
                f"these items make {len(self.rows):,} triplets with an answer by size and by kind; {needs}"
            )

    def ask(self, number: int, joint: str = "\n") -> str:
        reference, a, b = (self.names[item] for item in self.rows[number])
        return f"{reference} + {a} OR {reference} + {b}?{joint}{reference} +"

    def answer(self, number: int, dimension: str) -> str:
        return self.names[self.rows[number, 1 + self.answers[dimension][number]]]

    def samples(self, split: str, dimension: str, max_new_tokens: int) -> list[Sample]:
        samples = []
        for n in self.splits[split]:
            rubric = Rubric("opening", (self.answer(n, dimension),), tuple(self.names[i] for i in self.rows[n, 1:]))
            samples.append(
                Sample(str(n), split, (), "", self.ask(n), max_new_tokens, rubric, framing=Framing(chat=False))
            )
        return samples

    @lru_cache(maxsize=256)  # noqa: B019 (each layer's cell asks for the same, and a job has few sets of triplets)
    def examples(self, number: int) -> list[int]:
        """Spare triplets, drawn anew for each one that is asked."""
        drawn = np.random.default_rng([self.key, number]).choice(len(self.spare), FEWEST_SPARE, replace=False)
        return [self.spare[place] for place in drawn]


@dataclass(frozen=True)
class Prompted:
    """A triplet after an instruction, which names a dimension or none, and after any worked examples."""

    triplets: Triplets
    dimension: str | None
    shots: int = 0

    @property
    def identity(self) -> object:
        return "triplet prompt", INSTRUCTION, self.dimension, self.shots and (self.shots, self.triplets.key)

    def __call__(self, sample: Sample) -> str:
        number = int(sample.id)
        instruction = INSTRUCTION.format(f" in terms of {self.dimension}" if self.dimension else "")
        return f"{instruction} {_worked(self.triplets, number, self.dimension, self.shots, number, ' answer: ')}"


@dataclass(frozen=True)
class Demonstrated:
    """Worked examples and then an open triplet, with no instruction."""

    triplets: Triplets
    dimension: str
    shots: int
    ends_in_asked: bool = False  # whether the open triplet is the sample's own, or a spare one

    @cached_property
    def identity(self) -> object:
        name = "triplet examples, then the asked one" if self.ends_in_asked else "triplet examples"
        return name, self.triplets.key, self.dimension, self.shots

    def text(self, number: int) -> str:
        last = number if self.ends_in_asked else self.triplets.examples(number)[-1]
        return _worked(self.triplets, number, self.dimension, self.shots, last, "\n")

    def __call__(self, sample: Sample) -> str:
        return self.text(int(sample.id))


def _worked(triplets: Triplets, number: int, dimension: str | None, shots: int, last: int, joint: str) -> str:
    examples = triplets.examples(number)[:shots] if shots else []
    done = (f"{triplets.ask(n, joint)} {triplets.answer(n, str(dimension))}" for n in examples)
    return ", ".join([*done, triplets.ask(last, joint)])
