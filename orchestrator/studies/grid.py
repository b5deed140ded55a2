"""The grid study: sweep layers and alphas on train, choose, then test the choice against the baseline."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import product
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, StrictFloat, StrictInt

from orchestrator.job import JobFile, Spec
from orchestrator.materials import Dataset, Materials, Subject
from orchestrator.search import SEARCHES
from orchestrator.stage import Cell, Stage, Steering
from orchestrator.studies import Kind, Runner
from steering.errors import unknown
from steering.registry import METHODS, TARGETS
from steering.vectors import Recipe

Entry = TypeVar("Entry")
Several = Annotated[
    list[Entry],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    AfterValidator(lambda entries: list(dict.fromkeys(entries))),
]


def _expand_range(layers: Any) -> Any:
    if not isinstance(layers, str):
        return layers
    if not (ends := re.fullmatch(r"(\d{1,4})\s*\.\.\s*(\d{1,4})", layers)) or int(ends[1]) > int(ends[2]):
        raise ValueError("expected a rising range such as 5..20, or a list such as [5, 10]")
    return list(range(int(ends[1]), int(ends[2]) + 1))


class GridSpec(Spec):
    kind: Literal["grid"] = "grid"
    models: Several[str] | None = None
    datasets: Several[str] | None = None
    methods: Several[str] = Field(default=["mean_shift"])
    targets: Several[str]
    layers: Annotated[Several[StrictInt], BeforeValidator(_expand_range)]
    alphas: Several[StrictFloat]
    search: str = "exact"


@dataclass(frozen=True)
class Grid:
    train: Stage
    test: Stage  # only the baseline, until the choice is made

    @property
    def stages(self) -> tuple[Stage, Stage]:
        return self.train, self.test

    async def run(self, runner: Runner) -> None:
        chosen = await runner.sweep(self.train)
        runner.select(self.train, chosen)
        await runner.sweep(replace(self.test, groups=[[cell] for cell in chosen]))


def design(file: JobFile, name: str, spec: GridSpec, materials: Materials) -> list[Grid]:
    place, job = ("studies", name), materials.spec
    named: dict[str, tuple[str, list[str], Collection[str]]] = {
        "models": ("model", spec.models or [], job.models),
        "datasets": ("dataset", spec.datasets or [], job.datasets),
        "methods": (METHODS.what, spec.methods, METHODS.entries),
        "targets": (TARGETS.what, spec.targets, TARGETS.entries),
        "search": (SEARCHES.what, [spec.search], SEARCHES.entries),
    }
    for key, (what, entries, known) in named.items():
        for index, entry in enumerate(entries):
            if entry not in known:
                file.complain((*place, key, index), unknown(what, entry, known))
    subjects = [s for s in materials.subjects.values() if s.name in (spec.models or job.models)]
    datasets = [d for d in materials.datasets.values() if d.name in (spec.datasets or job.datasets)]
    for subject in subjects:
        depth = min(subject.setup.checkpoint.depth, subject.backbone.checkpoint.depth)
        if outside := [layer for layer in spec.layers if not 0 <= layer < depth]:
            message = f"layer {outside[0]} is out of range: {subject.name} can be steered at 0..{depth - 1}"
            file.complain((*place, "layers", spec.layers.index(outside[0])), message)
    for subject, dataset in product(subjects, datasets):
        _check_fit(file, name, spec, subject, dataset)
    return [] if file.problems else [_grid(name, spec, s, d, materials) for s, d in product(subjects, datasets)]


def _check_fit(file: JobFile, name: str, spec: GridSpec, subject: Subject, dataset: Dataset) -> None:
    for split in {"train", "test"} - {sample.split for sample in dataset.samples}:
        file.complain(("datasets", dataset.name), f"no sample is in {split}; add rows, or a 'split' column")
    needs = subject.setup.checkpoint.family.images
    if needs == "never" and any(sample.pictures for sample in dataset.samples):
        file.complain(("studies", name), f"{subject.name} reads only text, but {dataset.name} has images")
    if bare := next((sample for sample in dataset.samples if not sample.pictures), None):
        reason = f"sample {bare.id} of {dataset.name} has no image"
        if needs == "always":
            file.complain(("studies", name), f"{subject.name} needs an image, but {reason}")
        elif "image" in spec.targets:
            file.complain(("studies", name, "targets"), f"the target 'image' selects no token: {reason}")


def _grid(name: str, spec: GridSpec, subject: Subject, dataset: Dataset, materials: Materials) -> Grid:
    sentences = materials.concepts[dataset.concept]
    recipes = [Recipe(subject.backbone, sentences, method, materials.spec.seed) for method in spec.methods]
    # Ties go to the weaker alpha, then to the lower layer.
    points = sorted(product(spec.layers, spec.alphas), key=lambda point: (abs(point[1]), *point))
    groups = [
        [Cell(subject.setup, Steering(dataset.concept, recipe, target, layer, alpha)) for layer, alpha in points]
        for recipe, target in product(recipes, spec.targets)
    ]
    train = Stage(name, subject, dataset.name, "train", dataset.split("train", subject), groups, spec.search)
    return Grid(train, Stage(name, subject, dataset.name, "test", dataset.split("test", subject), []))


KIND = Kind(GridSpec, design)
