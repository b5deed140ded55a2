"""What a study is designed from: the resolved job, with each mistake pointed at the study's own lines."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from orchestrator.job.dataset import Dataset
from orchestrator.job.resolved import ResolvedJob, Subject
from orchestrator.job.schema import EVERY_METHOD, Several, Spec
from orchestrator.studies import Experiment
from orchestrator.studies.stage import Stage
from steering.concepts import Concept
from steering.datasets.samples import Sample
from steering.errors import unknown
from steering.plugins import Plugin, is_plugin
from steering.registry import METHODS
from steering.vectors.methods.imported import IMPORTED, ImportedRecipe
from steering.vectors.methods.sae import SaeRecipe
from steering.vectors.recipe import Recipe
from workers.edits import Span, source_layers

VECTOR_METHODS = (*METHODS.entries, "sae", IMPORTED)
DONORS = {"task_vector": ["donor"], "diff_mean": ["donor", "contrast"]}  # the other prompts that each sample brings
MOST_CELLS = 1_000_000  # in a study
MOST_PAIRS = 500_000_000  # of cells and samples, for one model on one split


class StudySpec(Spec):
    kind: str = "grid"
    models: Several[str] | None = None


@dataclass(frozen=True)
class StudyContext:
    name: str
    job: ResolvedJob
    experiments_of: Callable[[str], Sequence[Experiment]]  # another study

    def complain(self, message: str, *place: str | int) -> None:
        self.job.file.complain(("studies", self.name, *place), message)

    def allows(self, cells: int) -> bool:
        if cells > MOST_CELLS:
            self.complain(f"it has {cells:,} cells, and the limit is {MOST_CELLS:,}; narrow it, or split it")
        return cells <= MOST_CELLS

    def allows_pairs(self, cells: int, samples: int, dataset: str, split: str) -> bool:
        if cells * samples > MOST_PAIRS:
            size = f"{cells:,} cells on the {samples:,} {split} samples of {dataset} make {cells * samples:,} pairs"
            self.complain(f"{size}, and the limit is {MOST_PAIRS:,}; narrow the grid, or use fewer samples")
        return cells * samples <= MOST_PAIRS

    def known(self, key: str, what: str, entries: Sequence[str], known: Collection[str]) -> list[str]:
        """Return the entries that are known, and complain of the others."""
        for index, entry in enumerate(entries):
            if entry not in known:
                self.complain(unknown(what, entry, known), key, index)
        return [entry for entry in entries if entry in known]

    def methods(self, key: str, entries: Sequence[str], known: Collection[str]) -> list[str]:
        """Return the methods that are known, or are functions of the user's that can be imported."""
        own = [entry for entry in entries if is_plugin(entry)]
        found = self.known(key, "method", entries, [*known, *own])
        return [entry for entry in found if entry not in own or self.plugin(entry, key)]

    def plugin(self, method: str, key: str = "methods") -> Plugin | None:
        with self.job.file.at("studies", self.name, key):
            return self.job.plugin(method) if is_plugin(method) else None
        return None

    def subjects(self, names: Sequence[str] | None) -> list[Subject]:
        models = self.job.spec.models
        names = self.known("models", "model", names or list(models), models)
        return [subject for subject in map(self.job.subject, names) if subject]

    def datasets(self, names: Sequence[str] | None) -> list[Dataset]:
        datasets = self.job.spec.datasets
        if not datasets:
            self.complain("this study needs a dataset, and the job has none")
        names = self.known("datasets", "dataset", names or list(datasets), datasets)
        return [dataset for dataset in map(self.job.dataset, names) if dataset]

    def concepts(self, names: Sequence[str], key: str = "concepts") -> list[Concept]:
        names = self.known(key, "concept", names, self.job.concept_names)
        return [concept for concept in map(self.job.concept, names) if concept]

    def layers(self, subject: Subject, given: Sequence[int] | None, depth: int) -> list[int]:
        """Return the study's layers, or else the model's."""
        layers = given or subject.spec.layers or []
        if not layers:
            self.complain(f"add 'layers', since {subject.name} has no default")
        for index, layer in enumerate(layers):
            if not 0 <= layer < depth:
                self.complain(f"layer {layer} is out of range: {subject.name} has 0..{depth - 1} here", "layers", index)
                return []
        return list(layers)

    def steered_layers(self, subject: Subject, given: Sequence[int] | None) -> list[int]:
        depth = min(subject.setup.checkpoint.depth, subject.backbone.checkpoint.depth)
        return self.layers(subject, given, depth)

    def alphas(self, subject: Subject, given: dict[str, list[float]], method: str) -> list[float]:
        """Return the study's alphas for this method, or else the model's."""
        for alphas in (given, subject.spec.alphas):
            found = alphas.get(method) or alphas.get(EVERY_METHOD)
            if found:
                return found
        self.complain(f"add 'alphas' for {method}, since {subject.name} has no default", "alphas")
        return []

    def needs_hooks(self, what: str) -> None:
        if self.job.spec.engine == "vllm":
            self.complain(f"the engine 'vllm' cannot run {what}; use 'fork' or 'reference'")

    def recipes(self, subject: Subject, concept: Concept, method: str, layers: Sequence[int]) -> dict[int, Recipe]:
        """Return the recipe of each layer's vector."""
        if method == IMPORTED:
            return self._imported_recipes(subject, concept, layers)
        if not concept.has_examples:
            lacking = f"a 'file' of sentences, or 'pairs'; use the method '{IMPORTED}'"
            self.complain(f"for {method}, the concept '{concept.name}' lacks {lacking}", "methods")
            return {}
        if method == "sae":
            return self._sae_recipes(subject, concept, layers) if self.has_sentences(concept, "methods") else {}
        self._check_pairs(subject, concept)
        backbone = subject.reader_of(concept)
        plugin = self.plugin(method)
        recipe = Recipe(backbone, concept.sentences, method, self.job.spec.seed, plugin=plugin, pairs=concept.pairs)
        return dict.fromkeys(layers, recipe) if plugin or not is_plugin(method) else {}

    def has_sentences(self, concept: Concept, key: str) -> bool:
        if not concept.sentences:
            self.complain(f"this needs anchored sentences, and the concept '{concept.name}' has no 'file' of them", key)
        return bool(concept.sentences)

    def _check_pairs(self, subject: Subject, concept: Concept) -> None:
        sides = [side for pair in concept.pairs.pairs for side in pair] if concept.pairs else []
        reader = subject.reader_of(concept).checkpoint
        if reader.family.images == "never" and any(side.pictures for side in sides):
            self.complain(f"{subject.name} reads only text, but the pairs of '{concept.name}' have images")
        if reader.family.images == "always" and any(side.is_reply and not side.pictures for side in sides):
            self.complain(f"{reader.name} needs an image with each question, unlike the pairs of '{concept.name}'")

    def spanned(self, subject: Subject, layers: Sequence[int], spans: Sequence[Span]) -> list[int]:
        """Return the layers whose vectors act, in cells that begin at these."""
        depth = min(subject.setup.checkpoint.depth, subject.backbone.checkpoint.depth)
        sources = {n for layer in layers for span in spans for n in source_layers(layer, span, depth).values()}
        if max(sources, default=0) >= depth:
            reach = f"from layer {max(layers)} it reaches layer {max(sources)}"
            self.complain(f"{reach}, but {subject.name} has 0..{depth - 1} here", "span")
            return []
        return sorted(sources)

    def _imported_recipes(self, subject: Subject, concept: Concept, layers: Sequence[int]) -> dict[int, Recipe]:
        vector = concept.vector
        if not vector:
            self.complain(f"for {IMPORTED}, the concept '{concept.name}' lacks a 'vector'", "methods")
            return {}
        model = subject.setup.checkpoint
        misfit = vector.misfit(subject.name, model.width, model.depth)
        if misfit:
            self.job.file.complain(("concepts", concept.name), misfit)
        absent = [layer for layer in layers if layer not in vector.layers]
        if absent:
            self.complain(f"'{concept.name}' has no layer {absent[0]}, only {vector.layers}", "layers")
        return dict.fromkeys(layers, ImportedRecipe(subject.backbone, (), IMPORTED, 0, vector))

    def _sae_recipes(self, subject: Subject, concept: Concept, layers: Sequence[int]) -> dict[int, Recipe]:
        file = self.job.file
        judge = self.job.spec.judge
        if judge and not concept.definition:
            message = "an LLM judges SAE features by the concept's 'definition'; add one"
            file.complain(("concepts", concept.name), message)
        if judge:
            self.job.check_judge()
        recipes: dict[int, Recipe] = {}
        with file.at("studies", self.name, "layers"):
            release = self.job.release(subject)
            if not release or not subject.spec.sae:
                return {}
            for layer in layers:
                recipes[layer] = SaeRecipe(
                    subject.backbone,
                    concept.sentences,
                    method="sae",
                    seed=0,
                    site=release.site(layer),
                    top=subject.spec.sae.top,
                    judge=judge.model if judge else None,
                    definition=concept.definition,
                )
        return recipes

    def stage(self, subject: Subject, dataset: Dataset, split: str, samples: list[Sample] | None = None) -> Stage:
        """Return a stage with only the baseline."""
        samples = dataset.split(split) if samples is None else samples
        if not samples:
            advice = "add rows, or a 'split' column" if dataset.spec.file else "list other datasets in the study"
            if split == "train":
                advice += ". A grid needs none if it has just one layer and one alpha"
            self.job.file.complain(("datasets", dataset.name), f"no sample is in {split}; {advice}")
        self.check_images(subject, dataset.name, samples)
        return Stage(self.name, subject, dataset.name, split, subject.asked(dataset, samples))

    def check_column(self, dataset: Dataset, name: str | None) -> None:
        with self.job.file.at("studies", self.name, "by"):
            dataset.check_column(name)

    def check_donors(self, dataset: Dataset, methods: Collection[str]) -> None:
        for method in DONORS.keys() & set(methods):
            bare = next((sample for sample in dataset.samples if len(sample.donors) < len(DONORS[method])), None)
            if bare:
                columns = " and ".join(map(repr, DONORS[method]))
                self.complain(f"{method} needs {columns} in every row, unlike sample {bare.id} of {dataset.name}")

    def check_images(self, subject: Subject, dataset: str, samples: Sequence[Sample], targeted: bool = False) -> None:
        needs = subject.setup.checkpoint.family.images
        if needs == "never" and any(sample.pictures for sample in samples):
            self.complain(f"{subject.name} reads only text, but {dataset} has images")
        bare = next((sample for sample in samples if not sample.pictures), None)
        if bare:
            reason = f"sample {bare.id} of {dataset} has no image"
            if needs == "always":
                self.complain(f"{subject.name} needs an image, but {reason}")
            elif targeted:
                self.complain(f"the target 'image' selects no token: {reason}", "targets")
