"""The grid study: sweep layers and alphas, or prompts, on train; choose; then test the choice against the baseline."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Annotated, Literal

from pydantic import Field, PlainValidator, PositiveFloat, PositiveInt, StrictBool

from orchestrator.job.dataset import Dataset
from orchestrator.job.resolved import Subject
from orchestrator.job.schema import EVERY_METHOD, Alphas, ColumnName, Layers, Several
from orchestrator.search import SEARCHES
from orchestrator.studies import Given, Selection
from orchestrator.studies.cells import Borrowing, Cell, Donated, Instructed, Prompting, Steering
from orchestrator.studies.context import DONORS, VECTOR_METHODS, StudyContext, StudySpec
from steering.concepts import Concept
from steering.plugins import is_plugin
from steering.registry import TARGETS
from steering.vectors.methods.imported import IMPORTED
from steering.vectors.methods.norms import ResidualNorms
from steering.vectors.methods.random import RandomRecipe
from steering.vectors.recipe import Recipe
from workers.edits import ALL_LAYERS, Operation, Span

UNIT_LENGTH = ("probe", "pca", "sae")
GRID_METHODS = (*VECTOR_METHODS, *DONORS, "random", "prompt")
LONGEST_SPAN = 9999


def _span(given: object) -> Span:
    if given == ALL_LAYERS:
        return ALL_LAYERS
    if isinstance(given, bool) or not isinstance(given, int) or not 1 <= given <= LONGEST_SPAN:
        raise ValueError(f"expected a number of layers, such as 3, or '{ALL_LAYERS}'")
    return int(given)


class Study(StudySpec):
    datasets: Several[str] | None = None
    concepts: Several[str] | None = None
    methods: Several[str] = Field(default=["mean_shift"])
    targets: Several[str] = Field(default=["text", "image", "both"])
    layers: Layers | None = None
    alphas: Alphas = Field(default={})
    relative: StrictBool = False
    operation: Operation = "add"
    span: Several[Annotated[Span, PlainValidator(_span, json_schema_input_type=Span)]] = Field(default=[1])
    keep_norm: StrictBool = False
    by: ColumnName | None = None
    control: Literal["random"] | None = None
    max_side_effect: PositiveFloat | None = None
    like: Several[str] | None = None
    seeds: PositiveInt = 3
    instructions: PositiveInt | None = None
    search: str = "guided"


def design(context: StudyContext, study: Study) -> Iterator[Selection]:
    context.methods("alphas", [*study.alphas], [*VECTOR_METHODS, *DONORS, EVERY_METHOD])
    context.known("targets", TARGETS.what, study.targets, TARGETS.entries)
    context.known("search", SEARCHES.what, [study.search], SEARCHES.entries)
    methods = context.methods("methods", study.methods, GRID_METHODS)
    if study.control and study.control not in methods:
        methods.append(study.control)
    _check_settings(context, study, methods)
    listed = context.concepts(study.concepts or [])
    subjects = context.subjects(study.models)
    datasets = context.datasets(study.datasets)
    for subject in subjects if study.layers else ():  # also when no dataset could be read
        context.steered_layers(subject, study.layers)
    concepts_each = len(listed) or 1
    sizes = {subject: concepts_each * sum(_size(study, subject, method) for method in methods) for subject in subjects}
    if not context.allows(sum(sizes.values()) * len(datasets)):
        return
    targets_images = "image" in study.targets and methods != ["prompt"]
    for subject, dataset in product(subjects, datasets):
        if not context.allows_pairs(sizes[subject], len(dataset.split("train")), dataset.name, "train"):
            return
        context.check_images(subject, dataset.name, dataset.samples, targets_images)
        context.check_donors(dataset, methods)
        groups: list[list[Cell]] = []
        own = context.job.concept(dataset.spec.concept)
        for concept, method in product(listed or ([own] if own else []), methods):
            groups += _groups(context, study, subject, concept, method)
        context.check_column(dataset, study.by)
        experiment = _experiment(context, study, subject, dataset, groups)
        cells = experiment.stages[0].cells
        if len({cell.key for cell in cells}) < len(cells):
            context.complain("two of these concepts have the same sentences, or share an instruction", "concepts")
        yield experiment


def _check_settings(context: StudyContext, study: Study, methods: Sequence[str]) -> None:
    has_donors = bool(DONORS.keys() & methods)
    if study.operation == "replace" or has_donors:
        context.needs_hooks("replacement, or vectors that differ for each sample")
    if study.operation in ("ablate", "clamp") or study.keep_norm:
        context.needs_hooks("'ablate', 'clamp' or 'keep_norm'")
    if study.max_side_effect:
        context.needs_hooks("'max_side_effect'")
    if study.max_side_effect and (has_donors or "prompt" in methods):
        context.complain("prompts, task_vector and diff_mean have no side effect to measure", "max_side_effect")
    if study.control and not any(method in VECTOR_METHODS or is_plugin(method) for method in methods):
        context.complain("random vectors are a control only for methods that make one vector", "control")
    if study.relative and (has_donors or not study.alphas):
        needs = "this needs the study's own 'alphas', and vectors that are the same for each sample"
        context.complain(needs, "relative")
    if has_donors and (study.span != [1] or study.keep_norm or study.operation in ("ablate", "clamp")):
        context.complain("task_vector and diff_mean take no 'span', 'keep_norm', 'ablate' or 'clamp'", "methods")
    if "sae" in [*methods, *(study.like or ())] and not set(study.span) <= {1, ALL_LAYERS}:
        context.complain(f"an SAE's vector is for one layer, so its span can be only 1 or '{ALL_LAYERS}'", "span")


def _experiment(
    context: StudyContext, study: Study, subject: Subject, dataset: Dataset, groups: list[list[Cell]]
) -> Selection:
    test = context.stage(subject, dataset, "test")
    if not dataset.split("train") and all(len(group) <= 1 for group in groups):
        if study.max_side_effect:
            context.complain(f"nothing is chosen on {dataset.name}, so no cell can be left out", "max_side_effect")
        return Given([replace(test, groups=groups)])
    train = context.stage(subject, dataset, "train")
    return Selection([replace(train, groups=groups, search=study.search, max_side_effect=study.max_side_effect), test])


def _size(study: Study, subject: Subject, method: str) -> int:
    """Count about how many cells a method has, without making them."""
    if method == "prompt":
        return 0
    alphas = max(map(len, (study.alphas or subject.spec.alphas).values()), default=1)
    points = len(study.layers or subject.spec.layers or []) * alphas * len(study.targets) * len(study.span)
    return points * study.seeds if method == "random" else points


def _meant(study: Study, concept: Concept, method: str) -> str:
    """The default method of a concept that has only a vector is to import it."""
    return method if concept.has_examples or "methods" in study.model_fields_set else IMPORTED


def _groups(context: StudyContext, study: Study, subject: Subject, concept: Concept, method: str) -> list[list[Cell]]:
    """Return the groups of cells from each of which one is chosen."""
    if method != "random":
        method = _meant(study, concept, method)
    groups: Iterable[Sequence[Steering | Borrowing | Prompting]]
    if method == "prompt":
        texts = _instructions(context, study, concept)
        groups = [[Prompting(concept.name, Instructed(text), params={"instruction": text}) for text in texts]]
    elif method in DONORS:
        groups = _borrowings(context, study, subject, concept, method)
    else:
        groups = steerings(context, study, subject, concept, method)
    return [[Cell(subject.setup, change) for change in group] for group in groups]


def _borrowings(
    context: StudyContext, study: Study, subject: Subject, concept: Concept, method: str
) -> Iterator[list[Borrowing]]:
    points = _points(context.steered_layers(subject, study.layers), study.alphas.get(method, [1.0]))
    contrast = Donated(1) if "contrast" in DONORS[method] else None
    for target in study.targets:
        yield [Borrowing(concept.name, Donated(0), contrast, target, layer, alpha) for layer, alpha in points]


def steerings(
    context: StudyContext, study: Study, subject: Subject, concept: Concept, method: str
) -> Iterator[list[Steering]]:
    layers = context.steered_layers(subject, study.layers)
    spanned = context.spanned(subject, layers, study.span)
    if method == "random":
        vectors = list(_controls(context, study, subject, concept, spanned))
    else:
        vectors = [(context.recipes(subject, concept, method, spanned), _alphas(context, study, subject, method))]
    norms = ResidualNorms.of(subject.itself) if study.relative else None
    spans = sorted(study.span, key=lambda span: math.inf if span == ALL_LAYERS else span)
    for (recipes, alphas), target in product(vectors, study.targets):
        points = _points(filter(recipes.__contains__, layers), alphas)
        yield [
            Steering(concept.name, recipes[layer], target, layer, alpha, study.operation, norms, span, study.keep_norm)
            for span, (layer, alpha) in product(spans, points)
        ]


def _alphas(context: StudyContext, study: Study, subject: Subject, method: str) -> list[float]:
    """To ablate, alpha is a share of a component, so the model's usual ones would mean something else."""
    given = {EVERY_METHOD: [1.0]} | study.alphas if study.operation == "ablate" else study.alphas
    return context.alphas(subject, given, method)


def _points(layers: Iterable[int], alphas: list[float]) -> list[tuple[int, float]]:
    """Ties go to the weaker alpha, then to the lower layer."""
    return sorted(product(layers, alphas), key=lambda point: (abs(point[1]), *point))


def _controls(
    context: StudyContext, study: Study, subject: Subject, concept: Concept, layers: list[int]
) -> Iterator[tuple[dict[int, Recipe], list[float]]]:
    """For each seed, a random vector with the length and the alphas of each kind of real one."""
    swept = [_meant(study, concept, m) for m in study.methods if m in VECTOR_METHODS or is_plugin(m)]
    real = study.like or swept or ["mean_shift"]
    alphas: dict[str | None, list[float]] = {}
    for method in context.methods("like", real, VECTOR_METHODS):
        length = None if method in UNIT_LENGTH else method
        alphas.setdefault(length, []).extend(_alphas(context, study, subject, method))
    first_seed = context.job.spec.seed
    for like, seed in product(alphas, range(first_seed, first_seed + study.seeds)):
        alike = next(iter(context.recipes(subject, concept, like, layers).values()), None) if like else None
        if alike and alike.pairs:
            recipe = RandomRecipe(alike.backbone, (), "random", seed, alike, pairs=alike.pairs)
        else:  # Without a vector to read, it needs sentences only to learn the backbone's size, so any will do.
            sentences = concept.sentences or ResidualNorms.of(subject.backbone).sentences
            recipe = RandomRecipe(subject.backbone, sentences, "random", seed, alike)
        yield dict.fromkeys(layers, recipe), list(dict.fromkeys(alphas[like]))


def _instructions(context: StudyContext, study: Study, concept: Concept) -> list[str]:
    """All of them, or as many as the study asks for, evenly spread over the list."""
    size = len(concept.instructions)
    if not size:
        advice = "write some with `orchestrator instructions`, and name the file under the concept's 'instructions'"
        context.complain(f"the concept '{concept.name}' has no instructions: {advice}", "methods")
    count = min(study.instructions or size, size)
    return [concept.instructions[number * size // count] for number in range(count)]
