"""What a study is designed from: the job's materials, with each mistake pointed at the study's own lines."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from orchestrator.dataset import Dataset
from orchestrator.llm import api_key
from orchestrator.materials import Materials, Subject
from orchestrator.schema import EVERY_METHOD, Several, Spec
from orchestrator.stage import Stage
from orchestrator.studies import Experiment
from steering.concepts import Concept
from steering.errors import require_extra, unknown
from steering.methods.imported import IMPORTED, ImportedRecipe
from steering.methods.sae import SaeRecipe
from steering.plugins import Plugin, is_plugin
from steering.registry import METHODS
from steering.samples import Sample
from steering.vectors import Recipe

VECTOR_METHODS = (*METHODS.entries, "sae", IMPORTED)
DONORS = {"task_vector": 1, "diff_mean": 2}  # how many other prompts each sample must bring
MOST_CELLS = 1_000_000  # in a study


class StudySpec(Spec):
    kind: str = "grid"
    models: Several[str] | None = None


@dataclass(frozen=True)
class Brief:
    name: str
    materials: Materials
    experiments_of: Callable[[str], Sequence[Experiment]]  # another study

    def complain(self, message: str, *place: str | int) -> None:
        self.materials.file.complain(("studies", self.name, *place), message)

    def allows(self, cells: int) -> bool:
        if cells > MOST_CELLS:
            self.complain(f"it has {cells:,} cells, and the limit is {MOST_CELLS:,}; narrow it, or split it")
        return cells <= MOST_CELLS

    def known(self, key: str, what: str, entries: Sequence[str], known: Collection[str]) -> list[str]:
        for index, entry in enumerate(entries):
            if entry not in known:
                self.complain(unknown(what, entry, known), key, index)
        return [entry for entry in entries if entry in known]

    def methods(self, key: str, entries: Sequence[str], known: Collection[str]) -> list[str]:
        """Those that are known, or are functions of the user's that can be imported."""
        own = [entry for entry in entries if is_plugin(entry)]
        found = self.known(key, "method", entries, [*known, *own])
        return [entry for entry in found if entry not in own or self.plugin(entry, key)]

    def plugin(self, method: str, key: str = "methods") -> Plugin | None:
        with self.materials.file.at("studies", self.name, key):
            return self.materials.plugin(method) if is_plugin(method) else None
        return None

    def subjects(self, names: Sequence[str] | None) -> list[Subject]:
        models = self.materials.spec.models
        return list(
            filter(None, map(self.materials.subject, self.known("models", "model", names or [*models], models)))
        )

    def datasets(self, names: Sequence[str] | None) -> list[Dataset]:
        if not (datasets := self.materials.spec.datasets):
            self.complain("this study needs a dataset, and the job has none")
        names = self.known("datasets", "dataset", names or [*datasets], datasets)
        return list(filter(None, map(self.materials.dataset, names)))

    def concepts(self, names: Sequence[str], key: str = "concepts") -> list[Concept]:
        names = self.known(key, "concept", names, self.materials.concept_names)
        return list(filter(None, map(self.materials.concept, names)))

    def layers(self, subject: Subject, given: Sequence[int] | None, depth: int) -> list[int]:
        """The study's layers, or else the model's."""
        if not (layers := given or subject.spec.layers or []):
            self.complain(f"add 'layers', since {subject.name} has no default")
        for index, layer in enumerate(layers):
            if not 0 <= layer < depth:
                self.complain(f"layer {layer} is out of range: {subject.name} has 0..{depth - 1} here", "layers", index)
                return []
        return list(layers)

    def steered_layers(self, subject: Subject, given: Sequence[int] | None) -> list[int]:
        return self.layers(subject, given, min(subject.setup.checkpoint.depth, subject.backbone.checkpoint.depth))

    def alphas(self, subject: Subject, given: dict[str, list[float]], method: str) -> list[float]:
        """The study's alphas for this method, or else the model's."""
        for alphas in (given, subject.spec.alphas):
            if found := alphas.get(method) or alphas.get(EVERY_METHOD):
                return found
        self.complain(f"add 'alphas' for {method}, since {subject.name} has no default", "alphas")
        return []

    def needs_hooks(self, what: str) -> None:
        if self.materials.spec.engine == "vllm":
            self.complain(f"the engine 'vllm' cannot run {what}; use 'fork' or 'reference'")

    def recipes(self, subject: Subject, concept: Concept, method: str, layers: Sequence[int]) -> dict[int, Recipe]:
        """The recipe of each layer's vector."""
        job, file = self.materials.spec, self.materials.file
        if not (concept.vector if method == IMPORTED else concept.sentences):
            lacking = "a 'vector'" if method == IMPORTED else f"a 'file' of sentences; use the method '{IMPORTED}'"
            self.complain(f"for {method}, the concept '{concept.name}' lacks {lacking}", "methods")
            return {}
        if method == IMPORTED and (vector := concept.vector):
            if vector.width != (width := subject.setup.checkpoint.width):
                file.complain(("concepts", concept.name), f"it is {vector.width} wide, but {subject.name} is {width}")
            if stray := [layer for layer in layers if layer not in vector.directions]:
                self.complain(f"'{concept.name}' has no layer {stray[0]}, only {[*vector.directions]}", "layers")
            return dict.fromkeys(layers, ImportedRecipe(subject.backbone, (), method, 0, vector))
        if method != "sae":
            recipe = Recipe(subject.backbone, concept.sentences, method, job.seed, plugin=self.plugin(method))
            return dict.fromkeys(layers, recipe)
        if job.judge and not concept.definition:
            file.complain(
                ("concepts", concept.name), "an LLM judges SAE features by the concept's 'definition'; add one"
            )
        with file.at("judge"):
            api_key(job.judge)
            if job.judge:
                require_extra("judge", "openai")
        with file.at("studies", self.name, "layers"):
            if (release := self.materials.release(subject)) and (sae := subject.spec.sae):
                judged = sae.top, job.judge.model if job.judge else None, concept.definition
                return {
                    n: SaeRecipe(subject.backbone, concept.sentences, method, 0, release.site(n), *judged)
                    for n in layers
                }
        return {}

    def stage(self, subject: Subject, dataset: Dataset, split: str, samples: list[Sample] | None = None) -> Stage:
        """A stage with only the baseline."""
        samples = dataset.split(split) if samples is None else samples
        if not samples:
            advice = "add rows, or a 'split' column" if dataset.spec.file else "list other datasets in the study"
            self.materials.file.complain(("datasets", dataset.name), f"no sample is in {split}; {advice}")
        self.check_images(subject, dataset.name, samples)
        return Stage(self.name, subject, dataset.name, split, subject.asked(dataset, samples))

    def check_donors(self, dataset: Dataset, methods: Collection[str]) -> None:
        for method in DONORS.keys() & set(methods):
            if bare := next((sample for sample in dataset.samples if len(sample.donors) < DONORS[method]), None):
                columns = " and ".join(["'donor'", "'contrast'"][: DONORS[method]])
                self.complain(f"{method} needs {columns} in every row, unlike sample {bare.id} of {dataset.name}")

    def check_images(self, subject: Subject, dataset: str, samples: Sequence[Sample], targeted: bool = False) -> None:
        needs = subject.setup.checkpoint.family.images
        if needs == "never" and any(sample.pictures for sample in samples):
            self.complain(f"{subject.name} reads only text, but {dataset} has images")
        if bare := next((sample for sample in samples if not sample.pictures), None):
            reason = f"sample {bare.id} of {dataset} has no image"
            if needs == "always":
                self.complain(f"{subject.name} needs an image, but {reason}")
            elif targeted:
                self.complain(f"the target 'image' selects no token: {reason}", "targets")
