"""Cells: a model, and one change to it or to its prompt."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from steering.datasets.samples import Sample
from steering.identity import key
from steering.vectors.recipe import Recipe
from workers.edits import ALL_LAYERS, Borrow, Operation, Rewrite, Span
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
    operation: Operation = "add"
    norms: Recipe | None = None  # to which the vector is scaled, if alpha is relative
    span: Span = 1
    keep_norm: bool = False

    @property
    def first_layer(self) -> int:
        """The first block whose output it changes."""
        return 0 if self.span == ALL_LAYERS else self.layer

    @property
    def recipes(self) -> list[Recipe]:
        return [self.recipe, self.norms] if self.norms else [self.recipe]

    @property
    def file_name(self) -> str:
        """The file of the vector that alpha multiplies."""
        name = self.recipe.file_name
        return name.replace(".", f"-relative-{self.norms.key % 16**8:08x}.") if self.norms else name

    @property
    def identity(self) -> tuple[object, ...]:
        keys = (recipe.key for recipe in self.recipes)
        point = self.layer, self.alpha + 0.0  # -0.0 becomes 0.0
        manner = (self.span, self.keep_norm) if self.span != 1 or self.keep_norm else ()
        return self.operation, *keys, self.target, *point, *manner

    @property
    def labels(self) -> Labels:
        params = dict(self.recipe.params)
        if self.operation != "add":
            params["operation"] = self.operation
        if self.norms:
            params["alphas"] = "relative"
        if self.keep_norm:
            params["keep_norm"] = True
        if self.span != 1:
            params["span"] = self.span
        vector = {"method": self.recipe.method, "vector": self.file_name, "params": params}
        return vector | {"concept": self.concept, "target": self.target, "layer": self.layer, "alpha": self.alpha}

    def __str__(self) -> str:
        span = f", span {self.span}" if self.span != 1 else ""
        return f"{self.recipe.method} on {self.target}, layer {self.layer}{span}, alpha {self.alpha:g}"


class Wording(Protocol):
    """A rule that gives each sample another prompt."""

    @property
    def identity(self) -> object:
        """All that decides its text, besides the sample."""
        ...

    def __call__(self, sample: Sample) -> str: ...


@dataclass(frozen=True)
class Instructed:
    """The sample's prompt, with an instruction before the question."""

    identity: str

    def __call__(self, sample: Sample) -> str:
        return sample.asking(self.identity, sample.question)


@dataclass(frozen=True)
class Donated:
    """The sample's prompt, with one of its donors in place of the question."""

    identity: int

    def __call__(self, sample: Sample) -> str:
        return sample.asking(sample.donors[self.identity])


@dataclass(frozen=True)
class Prompting:
    concept: str
    wording: Wording
    method: str = "prompt"
    params: Labels = field(default_factory=dict, hash=False)

    @property
    def identity(self) -> tuple[object, ...]:
        return "rewrite", self.wording.identity

    @property
    def labels(self) -> Labels:
        return {"concept": self.concept, "method": self.method, "params": self.params}

    def edit(self, sample: Sample) -> Rewrite:
        return Rewrite(self.wording(sample))

    def __str__(self) -> str:
        return f"{self.method} {' '.join(map(str, self.params.values())):.40}"


@dataclass(frozen=True)
class Borrowing:
    """A vector that differs for each sample. A task vector replaces the state, and a difference is added to it."""

    concept: str
    donor: Wording
    contrast: Wording | None
    target: str
    layer: int
    alpha: float

    @property
    def identity(self) -> tuple[object, ...]:
        donors = self.donor.identity, self.contrast and self.contrast.identity
        return "borrow", donors, self.target, self.layer, self.alpha + 0.0

    @property
    def labels(self) -> Labels:
        place = {"target": self.target, "layer": self.layer, "alpha": self.alpha}
        return place | {"concept": self.concept, "method": "diff_mean" if self.contrast else "task_vector"}

    def edit(self, sample: Sample) -> Borrow:
        contrast = self.contrast(sample) if self.contrast else None
        operation: Operation = "replace" if contrast is None else "add"
        return Borrow(self.donor(sample), contrast, self.layer, self.alpha, self.target, operation)

    def __str__(self) -> str:
        return f"{self.labels['method']} on {self.target}, layer {self.layer}"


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
class ImageKnockout:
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
    change: Steering | Borrowing | Prompting | Finetuning | ImageKnockout | None = None  # None for the baseline

    @cached_property
    def key(self) -> int:
        """The cell key: all that can change an answer on the model's side."""
        return key("cell", self.setup.key, *(self.change.identity if self.change else ()))

    @property
    def labels(self) -> Labels:
        labels = self.change.labels if self.change else {"method": "baseline"}
        run = {"cell": self.key, "engine": self.setup.engine, "dtype": self.setup.dtype}
        return labels | run | {"params": json.dumps(labels.get("params", {}), ensure_ascii=False)}

    @property
    def fixed_params(self) -> str | None:
        """The params that it shares with its group. The span is chosen, and so are all a prompt's or an adapter's."""
        labels = self.labels
        if labels["method"] in ("prompt", "lora"):
            return None
        shared = {name: value for name, value in json.loads(labels["params"]).items() if name != "span"}
        return json.dumps(shared, ensure_ascii=False)

    @property
    def recipes(self) -> Sequence[Recipe | LoraRecipe]:
        """The artifacts that must be made before it can run."""
        if isinstance(self.change, Steering):
            return self.change.recipes
        return [self.change.recipe] if isinstance(self.change, Finetuning) else []

    def __str__(self) -> str:
        return str(self.change or "baseline")
