"""The grid study: sweep layers and alphas, or prompts, on train; choose; then test the choice against the baseline."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import Literal

from pydantic import Field, PositiveInt, StrictBool

from orchestrator.cells import Borrowing, Cell, Donated, Instructed, Prompting, Steering
from orchestrator.materials import Subject
from orchestrator.schema import EVERY_METHOD, Alphas, Layers, Several
from orchestrator.search import SEARCHES
from orchestrator.studies import Selection
from orchestrator.studies.brief import DONORS, VECTOR_METHODS, Brief, StudySpec
from steering.concepts import Concept
from steering.methods.gauge import Gauge
from steering.methods.imported import IMPORTED
from steering.methods.random import RandomRecipe
from steering.plugins import is_plugin
from steering.registry import TARGETS
from steering.vectors import Recipe

UNIT_LENGTH = ("probe", "sae")
GRID_METHODS = (*VECTOR_METHODS, *DONORS, "random", "prompt")


class Study(StudySpec):
    datasets: Several[str] | None = None
    concepts: Several[str] | None = None
    methods: Several[str] = Field(default=["mean_shift"])
    targets: Several[str] = Field(default=["text", "image", "both"])
    layers: Layers | None = None
    alphas: Alphas = Field(default={})
    relative: StrictBool = False
    operation: Literal["add", "replace"] = "add"
    like: Several[str] | None = None
    seeds: PositiveInt = 3
    instructions: PositiveInt | None = None
    search: str = "exact"


def design(brief: Brief, study: Study) -> Iterator[Selection]:
    brief.methods("alphas", [*study.alphas], [*VECTOR_METHODS, *DONORS, EVERY_METHOD])
    brief.known("targets", TARGETS.what, study.targets, TARGETS.entries)
    brief.known("search", SEARCHES.what, [study.search], SEARCHES.entries)
    methods = brief.methods("methods", study.methods, GRID_METHODS)
    if study.operation == "replace" or DONORS.keys() & methods:
        brief.needs_hooks("replacement, or vectors that differ for each sample")
    if study.relative and (DONORS.keys() & methods or not study.alphas):
        brief.complain("this needs the study's own 'alphas', and vectors that are the same for each sample", "relative")
    listed = brief.concepts(study.concepts or [])
    subjects, datasets = brief.subjects(study.models), brief.datasets(study.datasets)
    for subject in subjects if study.layers else ():  # also when no dataset could be read
        brief.steered_layers(subject, study.layers)
    per_concept = sum(_size(study, subject, method) for subject, method in product(subjects, methods))
    if not brief.allows(per_concept * len(datasets) * (len(listed) or 1)):
        return
    for subject, dataset in product(subjects, datasets):
        brief.check_images(subject, dataset.name, dataset.samples, "image" in study.targets and methods != ["prompt"])
        brief.check_donors(dataset, methods)
        concepts = listed or filter(None, [brief.materials.concept(dataset.spec.concept)])
        groups = [g for c, method in product(concepts, methods) for g in _groups(brief, study, subject, c, method)]
        train = replace(brief.stage(subject, dataset, "train"), groups=groups, search=study.search)
        if len({cell.key for cell in train.cells}) < len(train.cells):
            brief.complain("two of these concepts have the same sentences, or share an instruction", "concepts")
        yield Selection([train, brief.stage(subject, dataset, "test")])


def _size(study: Study, subject: Subject, method: str) -> int:
    """About how many cells a method has, without making them."""
    alphas = max(map(len, (study.alphas or subject.spec.alphas).values()), default=1)
    points = len(study.layers or subject.spec.layers or []) * alphas * len(study.targets)
    return 0 if method == "prompt" else points * (study.seeds if method == "random" else 1)


def _groups(brief: Brief, study: Study, subject: Subject, concept: Concept, method: str) -> Iterator[list[Cell]]:
    if method == "prompt":
        texts = _instructions(brief, study, concept)
        yield [Cell(subject.setup, Prompting(concept.name, Instructed(t), params={"instruction": t})) for t in texts]
        return
    layers = brief.steered_layers(subject, study.layers)
    if not concept.sentences and "methods" not in study.model_fields_set:
        method = IMPORTED
    if method in DONORS:
        alphas = study.alphas.get(method, [1.0])
        donors = Donated(0), Donated(1) if DONORS[method] > 1 else None
        for target in study.targets:
            yield [
                Cell(subject.setup, Borrowing(concept.name, *donors, target, *point))
                for point in _points(layers, alphas)
            ]
        return
    if method == "random":
        vectors = list(_controls(brief, study, subject, concept, layers))
    else:
        vectors = [(brief.recipes(subject, concept, method, layers), brief.alphas(subject, study.alphas, method))]
    how = study.operation, Gauge.of(subject.itself) if study.relative else None
    for (recipes, alphas), target in product(vectors, study.targets):
        points = _points(recipes, alphas)
        yield [Cell(subject.setup, Steering(concept.name, recipes[n], target, n, alpha, *how)) for n, alpha in points]


def _points(layers: Iterable[int], alphas: list[float]) -> list[tuple[int, float]]:
    """Ties go to the weaker alpha, then to the lower layer."""
    return sorted(product(layers, alphas), key=lambda point: (abs(point[1]), *point))


def _controls(
    brief: Brief, study: Study, subject: Subject, concept: Concept, layers: list[int]
) -> Iterator[tuple[dict[int, Recipe], list[float]]]:
    """For each seed, a random vector with the length and the alphas of each kind of real one."""
    real = study.like or [m for m in study.methods if m in VECTOR_METHODS or is_plugin(m)] or ["mean_shift"]
    alphas: dict[str | None, list[float]] = {}
    for method in brief.methods("like", real, VECTOR_METHODS):
        alphas.setdefault(None if method in UNIT_LENGTH else method, []).extend(
            brief.alphas(subject, study.alphas, method)
        )
    for like, seed in product(alphas, range(brief.materials.spec.seed, brief.materials.spec.seed + study.seeds)):
        alike = next(iter(brief.recipes(subject, concept, like, layers).values()), None) if like else None
        sentences = concept.sentences or Gauge.of(subject.backbone).sentences  # Any show the width and the depth.
        recipe = RandomRecipe(subject.backbone, sentences, "random", seed, alike)
        yield dict.fromkeys(layers, recipe), list(dict.fromkeys(alphas[like]))


def _instructions(brief: Brief, study: Study, concept: Concept) -> list[str]:
    """All of them, or as many as the study asks for, evenly spread over the list."""
    if not (size := len(concept.instructions)):
        advice = "write some with `orchestrator instructions`, and name the file under the concept's 'instructions'"
        brief.complain(f"the concept '{concept.name}' has no instructions: {advice}", "methods")
    count = min(study.instructions or size, size)
    return [concept.instructions[number * size // count] for number in range(count)]
