"""The similarity study: steer triplet judgments towards size or kind, embed them, and compare the embeddings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from orchestrator.job.resolved import Subject
from orchestrator.job.schema import Layers, Several
from orchestrator.search import SEARCHES
from orchestrator.studies import Experiment, Runner, Steps, put_to_test
from orchestrator.studies.cells import Borrowing, Cell, Prompting, Steering
from orchestrator.studies.context import DONORS, StudyContext, StudySpec
from orchestrator.studies.stage import Choice, Slot, Stage
from steering.concepts import Sentence
from steering.identity import key
from steering.similarity.items import DIMENSIONS, ROUND_THINGS, Space, human_spaces, read_things, true_spaces
from steering.similarity.triplets import FEWEST_SPARE, Demonstrated, Prompted, Triplets
from steering.vectors.methods.sae import TopFeature
from steering.vectors.saes import Release

METHODS = ("neutral", "zero_shot", "in_context", "task_vector", "diff_mean", "sae")
UNDIRECTED = ("baseline", "neutral")  # One condition serves both dimensions.
SAE_PROMPTS = 20
VERSION = 1  # Raise it when the analysis changes.
Shots = Annotated[int, Field(gt=0, lt=FEWEST_SPARE)]


class Study(StudySpec):
    items: str | None = None
    humans: str | None = None
    size_rule: Literal["linear", "log"] = "log"
    selection: PositiveInt = 200
    evaluation: PositiveInt = 2400
    methods: Several[str] = Field(default=[*METHODS])
    shots: Several[Shots] = Field(default=[1, 2, 4, 8, 14])
    examples: Shots = 14
    open_triplet: Literal["other", "asked"] = "other"
    layers: Layers | None = None
    search: str = "guided"
    sae_layer: NonNegativeInt = 20
    strength: float = 50.0
    max_new_tokens: PositiveInt = 8
    dimensions: Annotated[int, Field(ge=2, le=6)] = 5
    restarts: PositiveInt = 5
    resamples: Annotated[int, Field(ge=20, le=10_000)] = 100


class Judging(Experiment):
    """One model and dimension. Layers are chosen on the first stage. The second's own cells have nothing to choose."""

    @property
    def slots(self) -> list[Slot]:
        cells = [group[0] for stage in self.stages for group in stage.groups if group]
        cells.sort(key=lambda cell: METHODS.index(cell.labels["method"]))
        return [Slot.of(cell, *self.stages) for cell in cells]

    def run(self, runner: Runner) -> Steps[list[Choice]]:
        selection, test = self.stages
        winners = yield from runner.sweep(selection)
        choices = [Choice(cell, "none", test.dataset, "full") for cell in test.cells[1:]]
        choices += [Choice(cell, "train", test.dataset, selection.search) for cell in winners]
        yield from put_to_test(runner, test, choices, selection)
        return sorted(choices, key=lambda choice: METHODS.index(choice.cell.labels["method"]))


@dataclass(frozen=True, eq=False, kw_only=True)
class Comparison(Experiment):
    judgings: Sequence[tuple[str, Judging]]  # with their dimensions
    triplets: Triplets
    references: dict[str, Space]
    study: Study
    seed: int

    def run(self, runner: Runner) -> Steps[list[Choice]]:
        from steering.similarity.analysis import Condition, Settings, analyse

        by_name: dict[object, Condition] = {}
        for dimension, judging in self.judgings:
            test = judging.stages[-1]
            choices = yield from runner.outcome(judging)
            for cell in [test.cells[0], *(choice.cell for choice in choices)]:
                replies = runner.replies(test, cell)
                if replies:
                    said = [sample.rubric.read(reply) for sample, reply in zip(test.samples, replies, strict=True)]
                    labels = self._labels(test, cell, dimension)
                    by_name[labels["condition"]] = Condition(labels, said)
        conditions = list(by_name.values())
        if not conditions:
            return []

        settings = Settings(self.study.dimensions, self.study.restarts, self.study.resamples, self.seed)
        spaces = {name: space.tolist() for name, space in self.references.items()}
        judgments = [vars(condition) for condition in conditions]
        analysis = key(
            "similarity", VERSION, self.triplets.key, self.study.selection, judgments, spaces, vars(settings)
        )
        work = partial(analyse, self.triplets, conditions, self.references, settings)
        yield from runner.conclude(test.study, analysis, work)
        return []

    def _labels(self, test: Stage, cell: Cell, dimension: str) -> dict[str, object]:
        method = cell.labels["method"]
        shots = cell.change.params.get("shots") if isinstance(cell.change, Prompting) else None
        towards = None if method in UNDIRECTED else dimension
        return {
            "condition": " ".join(str(part) for part in (test.subject.name, method, shots, towards) if part),
            "model": test.subject.name,
            "method": method,
            "shots": shots,
            "concept": towards,
            "is_main": shots in (None, max(self.study.shots)),
        }


def design(context: StudyContext, study: Study) -> Iterator[Experiment]:
    file = context.job.file
    seed = context.job.spec.seed
    methods = context.known("methods", "method", study.methods, METHODS)
    context.known("search", SEARCHES.what, [study.search], SEARCHES.entries)
    if DONORS.keys() & methods:
        context.needs_hooks("vectors that differ for each sample")
    triplets = None
    references = {}
    with file.at("studies", context.name, "items"):
        things = read_things(file.beside(study.items) if study.items else ROUND_THINGS)
        references = {f"true {name}": space for name, space in true_spaces(things, study.size_rule).items()}
        with file.at("studies", context.name, "humans"):
            humans = human_spaces(file.beside(study.humans), things) if study.humans else {}
            references |= {f"human {name}": space for name, space in humans.items()}
        triplets = Triplets(things, study.size_rule, study.selection, study.evaluation, seed)
    if not triplets:
        return
    judgings = [
        (dimension, _judging(context, study, methods, triplets, subject, dimension))
        for subject, dimension in product(context.subjects(study.models), DIMENSIONS)
    ]
    yield from (judging for _, judging in judgings)
    yield Comparison(judgings=judgings, triplets=triplets, references=references, study=study, seed=seed)


def _judging(
    context: StudyContext, study: Study, methods: list[str], triplets: Triplets, subject: Subject, towards: str
) -> Judging:
    depth = subject.setup.checkpoint.depth
    layers = sorted(context.layers(subject, study.layers or range(depth), depth))
    [away] = set(DIMENSIONS) - {towards}
    ends_in_asked = study.open_triplet == "asked"
    donor = Demonstrated(triplets, towards, study.examples, ends_in_asked)
    contrast = Demonstrated(triplets, away, study.examples, ends_in_asked)
    searched = [
        [Cell(subject.setup, Borrowing(towards, donor, against, "last", layer, 1.0)) for layer in layers]
        for method, against in [("task_vector", None), ("diff_mean", contrast)]
        if method in methods
    ]

    prompts = [
        Prompting(towards, Prompted(triplets, None), "neutral"),
        Prompting(towards, Prompted(triplets, towards), "zero_shot"),
        *(Prompting(towards, Prompted(triplets, towards, n), "in_context", {"shots": n}) for n in sorted(study.shots)),
    ]
    settled = [[Cell(subject.setup, prompt)] for prompt in prompts if prompt.method in methods]
    release = context.job.release(subject) if "sae" in methods else None
    if release:
        settled.append([_sae_cell(study, subject, release, replace(donor, ends_in_asked=False))])

    def stage(split: str) -> Stage:
        name = f"{context.name} {towards}"
        samples = triplets.samples(split, towards, study.max_new_tokens)[: context.job.limit]
        context.check_images(subject, name, samples)
        return Stage(context.name, subject, name, split, samples)

    selection = replace(stage("train"), groups=searched, search=study.search)
    return Judging([selection, replace(stage("test"), groups=settled)])


def _sae_cell(study: Study, subject: Subject, release: Release, prompts: Demonstrated) -> Cell:
    layer = min(release.layers, key=lambda layer: (abs(layer - study.sae_layer), layer))
    sentences = tuple(Sentence(prompts.text(number), "+") for number in range(SAE_PROMPTS))
    site = release.site(layer)
    recipe = TopFeature(subject.backbone, sentences, "sae", seed=0, site=site, top=1, judge=None, definition=None)
    return Cell(subject.setup, Steering(prompts.dimension, recipe, "last", layer, study.strength))
