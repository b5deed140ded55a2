"""The similarity study: steer triplet judgments towards size or kind, embed them, and compare the embeddings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from orchestrator.cells import Borrowing, Cell, Prompting, Steering
from orchestrator.materials import Subject
from orchestrator.schema import Layers, Several
from orchestrator.search import SEARCHES
from orchestrator.stage import Choice, Slot, Stage
from orchestrator.studies import Experiment, Runner, contest
from orchestrator.studies.brief import DONORS, Brief, StudySpec
from steering.concepts import Sentence
from steering.identity import key
from steering.methods.sae import TopFeature
from steering.similarity.items import DIMENSIONS, ROUND_THINGS, Space, human_spaces, read_things, true_spaces
from steering.similarity.triplets import FEWEST_SPARE, Demonstrated, Prompted, Triplets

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
    layers: Layers | None = None
    search: str = "exact"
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

    async def run(self, runner: Runner) -> list[Choice]:
        selection, test = self.stages
        choices = [Choice(cell, "none", test.dataset, "full") for cell in test.cells[1:]]
        choices += [Choice(cell, "train", test.dataset, selection.search) for cell in await runner.sweep(selection)]
        await contest(runner, test, [[choice] for choice in choices])
        return sorted(choices, key=lambda choice: METHODS.index(choice.cell.labels["method"]))


@dataclass(frozen=True, eq=False, kw_only=True)
class Comparison(Experiment):
    judgings: Sequence[tuple[str, Judging]]  # with their dimensions
    triplets: Triplets
    references: dict[str, Space]
    study: Study
    seed: int

    async def run(self, runner: Runner) -> list[Choice]:
        from steering.similarity.analysis import Condition, Settings, analyse

        conditions: dict[object, Condition] = {}
        for dimension, judging in self.judgings:
            test = judging.stages[-1]
            for cell in [test.cells[0], *(choice.cell for choice in await runner.outcome(judging))]:
                if replies := runner.replies(test, cell):
                    said = [
                        s.rubric.read(reply, s.rubric.choices) for s, reply in zip(test.samples, replies, strict=True)
                    ]
                    labels = self._labels(test, cell, dimension)
                    conditions[labels["condition"]] = Condition(labels, said)
        if found := list(conditions.values()):
            settings = Settings(self.study.dimensions, self.study.restarts, self.study.resamples, self.seed)
            spaces = {name: space.tolist() for name, space in self.references.items()}
            about = VERSION, self.triplets.key, self.study.selection, list(map(vars, found)), spaces, vars(settings)
            work = partial(analyse, self.triplets, found, self.references, settings)
            await runner.conclude(self.judgings[0][1].stages[0].study, key("similarity", *about), work)
        return []

    def _labels(self, test: Stage, cell: Cell, dimension: str) -> dict[str, object]:
        method, shots = cell.labels["method"], getattr(cell.change, "params", {}).get("shots")
        towards = None if method in UNDIRECTED else dimension
        name = " ".join(str(part) for part in (test.subject.name, method, shots, towards) if part)
        labels = {"condition": name, "model": test.subject.name, "method": method, "shots": shots, "concept": towards}
        return labels | {"is_main": shots in (None, max(self.study.shots))}


def design(brief: Brief, study: Study) -> Iterator[Experiment]:
    file, seed, triplets, references = brief.materials.file, brief.materials.spec.seed, None, {}
    methods = brief.known("methods", "method", study.methods, METHODS)
    brief.known("search", SEARCHES.what, [study.search], SEARCHES.entries)
    if DONORS.keys() & methods:
        brief.needs_hooks("vectors that differ for each sample")
    with file.at("studies", brief.name, "items"):
        things = read_things(file.beside(study.items) if study.items else ROUND_THINGS)
        references = {f"true {name}": space for name, space in true_spaces(things, study.size_rule).items()}
        with file.at("studies", brief.name, "humans"):
            humans = human_spaces(file.beside(study.humans), things) if study.humans else {}
            references |= {f"human {name}": space for name, space in humans.items()}
        triplets = Triplets(things, study.size_rule, study.selection, study.evaluation, seed)
    if triplets:
        places = product(brief.subjects(study.models), DIMENSIONS)
        judgings = [(d, _judging(brief, study, methods, triplets, subject, d)) for subject, d in places]
        yield from (judging for _, judging in judgings)
        yield Comparison(judgings=judgings, triplets=triplets, references=references, study=study, seed=seed)


def _judging(
    brief: Brief, study: Study, methods: list[str], triplets: Triplets, subject: Subject, towards: str
) -> Judging:
    depth, [away] = subject.setup.checkpoint.depth, set(DIMENSIONS) - {towards}
    layers = sorted(brief.layers(subject, study.layers or range(depth), depth))
    donor, contrast = (Demonstrated(triplets, dimension, study.examples) for dimension in (towards, away))
    groups = [
        [Cell(subject.setup, Borrowing(towards, donor, against, "last", layer, 1.0)) for layer in layers]
        for method, against in [("task_vector", None), ("diff_mean", contrast)]
        if method in methods
    ]
    prompts = [
        Prompting(towards, Prompted(triplets, None), "neutral"),
        Prompting(towards, Prompted(triplets, towards), "zero_shot"),
        *(Prompting(towards, Prompted(triplets, towards, n), "in_context", {"shots": n}) for n in sorted(study.shots)),
    ]
    settled = [Cell(subject.setup, prompt) for prompt in prompts if prompt.method in methods]
    if "sae" in methods and (release := brief.materials.release(subject)):
        layer = min(release.layers, key=lambda layer: (abs(layer - study.sae_layer), layer))
        sentences = tuple(Sentence(donor.text(number), "+") for number in range(SAE_PROMPTS))
        recipe = TopFeature(subject.backbone, sentences, "sae", 0, release.site(layer), 1, None, None)
        settled.append(Cell(subject.setup, Steering(towards, recipe, "last", layer, study.strength)))
    name, stages = f"{brief.name} {towards}", []
    for split in ("train", "test"):
        samples = triplets.samples(split, towards, study.max_new_tokens)[: brief.materials.limit]
        brief.check_images(subject, name, samples)
        stages.append(Stage(brief.name, subject, name, split, samples))
    selection = replace(stages[0], groups=groups, search=study.search)
    return Judging([selection, replace(stages[1], groups=[[cell] for cell in settled])])
