"""What a study asks for: stages of answers, and readings of a backbone."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from orchestrator.job.resolved import Subject
from orchestrator.studies.cells import Cell, Steering
from steering.datasets.samples import Sample
from steering.vectors.recipe import Recipe
from workers.lora import LoraRecipe


@dataclass(frozen=True, eq=False)
class Stage:
    """One model on one split of one dataset: the baseline, and groups of cells from each of which one is chosen."""

    study: str
    subject: Subject
    dataset: str
    split: str
    samples: Sequence[Sample]
    groups: Sequence[Sequence[Cell]] = ()  # each in the order that breaks ties
    search: str = "full"
    max_side_effect: float | None = None  # A cell with a larger one is left out.

    @cached_property
    def cells(self) -> list[Cell]:
        return [Cell(self.subject.setup), *(cell for group in self.groups for cell in group)]

    @cached_property
    def steerings(self) -> list[Steering]:
        return [cell.change for cell in self.cells if isinstance(cell.change, Steering)]

    @cached_property
    def recipes(self) -> list[Recipe | LoraRecipe]:
        return list({recipe.key: recipe for cell in self.cells for recipe in cell.recipes}.values())

    @cached_property
    def cell_keys(self) -> NDArray[np.int64]:
        return np.array([cell.key for cell in self.cells], np.int64)

    @property
    def group_sizes(self) -> list[int]:
        return [len(group) for group in self.groups]

    @cached_property
    def columns(self) -> dict[int, list[int]]:
        """The samples' places, by input key. Samples that ask the same thing share one reply.

        The inputs with one image stand together, so that a worker gets them together.
        """
        by_image: dict[int, dict[int, list[int]]] = defaultdict(dict)
        for column, sample in enumerate(self.samples):
            by_image[sample.image_key].setdefault(sample.key, []).append(column)
        return {input: columns for of_image in by_image.values() for input, columns in of_image.items()}

    @cached_property
    def images(self) -> dict[int, int]:
        """Each input's image key."""
        return {sample.key: sample.image_key for sample in self.samples}

    @property
    def is_judged(self) -> bool:
        """Whether an LLM scores its replies."""
        return any(sample.rubric.judging for sample in self.samples[:1])

    @cached_property
    def expects_margins(self) -> bool:
        """Whether most of its questions have fixed answers, and are marked right or wrong."""
        fixed = [sample for sample in self.samples if sample.answer_set.gold]
        return 2 * len(fixed) >= len(self.samples) and not any(each.rubric.metric.reads_logprobs for each in fixed)

    @property
    def place(self) -> tuple[str, ...]:
        return tuple(self.labels.values())

    @property
    def labels(self) -> dict[str, str]:
        return {"study": self.study, "model": self.subject.name, "dataset": self.dataset, "split": self.split}

    def __str__(self) -> str:
        return f"{self.subject.name} on {self.dataset} ({self.split})"


@dataclass(frozen=True)
class Choice:
    """A cell that won its group, and where."""

    cell: Cell
    selected_on: str  # the split
    tuned_on: str  # the dataset that settled its layer and alpha, prompt or adapter
    search: str


@dataclass(frozen=True)
class Slot:
    """A place in a table, which the winner of one group will fill."""

    tuning: Stage
    test: Stage
    concept: str
    method: str
    target: str | None
    params: str | None  # unless they are what is chosen

    @classmethod
    def of(cls, cell: Cell, tuning: Stage, test: Stage) -> "Slot":
        labels = cell.labels
        return cls(tuning, test, labels["concept"], labels["method"], labels.get("target"), cell.fixed_params)


@dataclass(frozen=True)
class Reading:
    """What a study wants to know of a concept at one layer of a backbone. No question is asked."""

    study: str
    model: str
    concept: str
    layer: int
    recipe: Recipe
