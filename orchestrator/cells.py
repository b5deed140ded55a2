"""Cells: a model, and one change to it or to its prompt."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from steering.identity import key
from steering.samples import Sample
from steering.vectors import Recipe
from workers.engine import Setup
from workers.lora import LoraRecipe

Labels = dict[str, Any]  # columns in the warehouse


@dataclass(frozen=True)
class Steering:
    concept: str
    recipe: Recipe
    target: str
    layer: int
    alpha: float

    @property
    def identity(self) -> tuple[object, ...]:
        return "add", self.recipe.key, self.target, self.layer, self.alpha + 0.0  # -0.0 becomes 0.0

    @property
    def labels(self) -> Labels:
        vector = {"method": self.recipe.method, "vector": self.recipe.file_name, "params": self.recipe.params}
        return vector | {"concept": self.concept, "target": self.target, "layer": self.layer, "alpha": self.alpha}

    def __str__(self) -> str:
        return f"{self.recipe.method} on {self.target}, layer {self.layer}, alpha {self.alpha:g}"


@dataclass(frozen=True)
class Prompting:
    concept: str
    instruction: str

    @property
    def identity(self) -> tuple[object, ...]:
        return "instruct", self.instruction

    @property
    def labels(self) -> Labels:
        return {"concept": self.concept, "method": "prompt", "params": {"instruction": self.instruction}}

    def __str__(self) -> str:
        return f"the prompt '{self.instruction:.40}'"


@dataclass(frozen=True)
class Finetuning:
    concept: str
    recipe: LoraRecipe
    samples: list[Sample] = field(compare=False)  # to train on

    @property
    def identity(self) -> tuple[object, ...]:
        return "adapt", self.recipe.key

    @property
    def labels(self) -> Labels:
        adapter = {"vector": self.recipe.folder_name, "params": self.recipe.params}
        return adapter | {"concept": self.concept, "method": "lora"}

    def __str__(self) -> str:
        return f"LoRA of rank {self.recipe.rank}, alpha {self.recipe.alpha:g}, rate {self.recipe.rate:g}"


@dataclass(frozen=True)
class Blinding:
    layer: int

    @property
    def identity(self) -> tuple[object, ...]:
        return "knock out", self.layer

    @property
    def labels(self) -> Labels:
        return {"method": "knockout", "target": "image", "layer": self.layer}

    def __str__(self) -> str:
        return f"knock-out after layer {self.layer}"


@dataclass(frozen=True)
class Cell:
    setup: Setup
    change: Steering | Prompting | Finetuning | Blinding | None = None  # None for the baseline

    @cached_property
    def key(self) -> int:
        """The cell key: all that can change an answer on the model's side."""
        return key("cell", self.setup.key, *(self.change.identity if self.change else ()))

    @property
    def labels(self) -> Labels:
        labels = self.change.labels if self.change else {"method": "baseline"}
        run = {"cell": self.key, "engine": self.setup.engine, "dtype": self.setup.dtype}
        return labels | run | {"params": json.dumps(labels.get("params", {}), ensure_ascii=False)}

    def __str__(self) -> str:
        return str(self.change or "baseline")
