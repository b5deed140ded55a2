"""Cells and stages: what a study asks to have answered."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from orchestrator.materials import Subject
from steering.identity import key
from steering.samples import Sample
from steering.vectors import Recipe
from workers.engine import Setup


@dataclass(frozen=True)
class Steering:
    concept: str
    recipe: Recipe
    target: str
    layer: int
    alpha: float


@dataclass(frozen=True)
class Cell:
    setup: Setup
    steering: Steering | None = None  # None for the baseline

    @cached_property
    def key(self) -> int:
        """The cell key: all that can change an answer on the model's side."""
        if not (s := self.steering):
            return key("cell", self.setup.key)
        return key("cell", self.setup.key, "add", s.recipe.key, s.target, s.layer, s.alpha + 0.0)  # -0.0 becomes 0.0

    @property
    def labels(self) -> dict[str, object]:
        """The columns that describe it in the warehouse."""
        labels: dict[str, object] = {"method": "baseline", "engine": self.setup.engine, "dtype": self.setup.dtype}
        if s := self.steering:
            labels |= {"concept": s.concept, "method": s.recipe.method, "vector": s.recipe.file_name}
            labels |= {"target": s.target, "layer": s.layer, "alpha": s.alpha}
        return labels | {"cell": self.key, "params": "{}"}

    def __str__(self) -> str:
        s = self.steering
        return f"{s.recipe.method} on {s.target}, layer {s.layer}, alpha {s.alpha:g}" if s else "baseline"


@dataclass(frozen=True, eq=False)
class Stage:
    """One model on one split of one dataset: the baseline, and groups of cells from each of which one is chosen."""

    study: str
    subject: Subject
    dataset: str
    split: str
    samples: Sequence[Sample]
    groups: Sequence[Sequence[Cell]]  # each in the order that breaks ties
    search: str = "full"

    @cached_property
    def cells(self) -> list[Cell]:
        return [Cell(self.subject.setup), *(cell for group in self.groups for cell in group)]

    @property
    def labels(self) -> dict[str, str]:
        return {"study": self.study, "model": self.subject.name, "dataset": self.dataset, "split": self.split}

    def __str__(self) -> str:
        return f"{self.subject.name} on {self.dataset} ({self.split})"
