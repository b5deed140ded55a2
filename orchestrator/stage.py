"""What a study asks for: stages of answers, and readings of a backbone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from orchestrator.cells import Cell, Steering
from orchestrator.materials import Subject
from steering.samples import Sample
from steering.vectors import Recipe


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

    @cached_property
    def cells(self) -> list[Cell]:
        return [Cell(self.subject.setup), *(cell for group in self.groups for cell in group)]

    @cached_property
    def steerings(self) -> list[Steering]:
        return [cell.change for cell in self.cells if isinstance(cell.change, Steering)]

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
        params = None if labels["method"] in ("prompt", "lora") else labels["params"]
        return cls(tuning, test, labels["concept"], labels["method"], labels.get("target"), params)


@dataclass(frozen=True)
class Reading:
    """What a study wants to know of a concept at one layer of a backbone. No question is asked."""

    study: str
    model: str
    concept: str
    layer: int
    recipe: Recipe
