"""A job's models, concepts and datasets, resolved and checked on first use, without loading any weights."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from orchestrator.job.dataset import Dataset, read_dataset
from orchestrator.job.file import JobFile
from orchestrator.job.schema import ConceptSpec, JobSpec, ModelSpec, optional_keys
from steering.catalogue.models import outline
from steering.concepts import BUILT_IN, Concept, built_in, read_concept, read_instructions
from steering.concepts.pairs import read_pairs
from steering.datasets.samples import Sample, spaced
from steering.errors import InputError, require_extra
from steering.hub import Repo
from steering.models.checkpoint import Checkpoint, pin
from steering.models.control_tokens import holds_control_token
from steering.plugins import Plugin
from steering.vectors.files import VectorFile
from steering.vectors.recipe import Backbone
from steering.vectors.saes import Release
from workers.engine import Setup
from workers.hardware import Hardware


@dataclass(frozen=True, eq=False)
class Subject:
    """A model under study."""

    name: str
    setup: Setup
    backbone: Backbone
    spec: ModelSpec

    @property
    def itself(self) -> Backbone:
        """The model as its own backbone."""
        return replace(self.backbone, checkpoint=self.setup.checkpoint)

    def reader_of(self, concept: Concept) -> Backbone:
        """The model from which a concept's vectors are read. Only the steered one can see images."""
        if concept.pairs and concept.pairs.has_images:
            return replace(self.itself, processor=self.setup.processor)
        return self.backbone

    def asked(self, dataset: Dataset, samples: list[Sample]) -> list[Sample]:
        """Return the samples as this model is asked them."""
        whole = self.spec.prompts.get(dataset.spec.source)
        prefix = self.spec.prefix.strip() if dataset.spec.model_prefix else ""
        if whole:
            samples = [replace(sample, lead=whole, question="") for sample in samples]
        elif prefix:
            samples = [replace(sample, lead=spaced(prefix, sample.lead)) for sample in samples]
        return [self._marked(sample) for sample in samples]

    def _marked(self, sample: Sample) -> Sample:
        texts = (sample.prompt, *sample.donors)
        is_escaped = any(holds_control_token(self.setup.checkpoint, text) for text in texts)
        return replace(sample, is_escaped=True) if is_escaped else sample


class ResolvedJob:
    """What fails to resolve is None, and is noted in the job file."""

    def __init__(self, file: JobFile, spec: JobSpec, hardware: Hardware, limit: int | None, fetch: bool) -> None:
        self.file = file
        self.spec = spec
        self.hardware = hardware
        self.limit = limit
        self.fetch = fetch
        self.device = hardware.device(spec.device)
        if hardware.why_no_gpu and spec.device != "cpu":
            consequence = ", so the job runs on the CPU" if self.device == "cpu" else ""
            file.notes.append(f"No GPU can be used here: {hardware.why_no_gpu}{consequence}.")
        self.concept_names = {*BUILT_IN, *spec.concepts}
        self.subject = cache(self._subject)
        self.concept = cache(self._concept)
        self.dataset = cache(self._dataset)
        self.release = cache(self._release)
        self.plugin = cache(self._plugin)

    def resolve_all(self) -> None:
        for name in self.spec.models:
            self.subject(name)
        for name in self.spec.concepts:
            self.concept(name)
        for name in self.spec.datasets:
            self.dataset(name)

    def _plugin(self, name: str) -> Plugin:
        return Plugin.find(name, self.file.path.parent)

    def _dataset(self, name: str) -> Dataset | None:
        return read_dataset(self, name)

    def _pin(self, model: str, key: str, path: str, revision: str | None) -> Checkpoint | None:
        with self.file.at("models", model, key):
            spec = self.spec.models[model]
            return replace(pin(path, self.file.path.parent, revision, spec.trust_remote_code), bos=spec.bos)
        return outline(path)

    def _subject(self, name: str) -> Subject | None:
        model = self.spec.models[name]
        checkpoint = backbone = self._pin(name, "path", model.path, model.revision)
        if model.backbone:
            backbone = self._pin(name, "backbone", model.backbone, model.backbone_revision)
        if not checkpoint or not backbone:
            return None
        if backbone.width != checkpoint.width and backbone.revision and checkpoint.revision:
            widths = f"the backbone is {backbone.width} wide, but {checkpoint.name} is {checkpoint.width} wide"
            self.file.complain(("models", name, "backbone"), widths)
        return Subject(name, self._setup(name, checkpoint), Backbone(backbone, model.backbone_dtype), model)

    def _setup(self, name: str, checkpoint: Checkpoint) -> Setup:
        model = self.spec.models[name]
        engine = self.spec.engine
        setup = Setup(
            checkpoint,
            engine,
            dtype=self.hardware.dtype(model.dtype, self.device),
            device=self.device,
            processor=self._processor_settings(name, checkpoint),
            options=model.vllm.model_dump(exclude_defaults=True) if engine == "vllm" else {},
        )
        if setup.refusal and "engine" not in self.spec.model_fields_set:
            self.file.notes.append(f"{name} runs on the slower engine 'reference', not 'fork': {setup.refusal}")
            setup = replace(setup, engine="reference")
        if setup.refusal:
            refusal = f"the engine '{engine}' cannot run {checkpoint.name}: {setup.refusal}; choose another"
            self.file.complain(("models", name, "path"), refusal)
        return setup

    def _processor_settings(self, name: str, checkpoint: Checkpoint) -> dict[str, Any]:
        place = ("models", name, "processor")
        given = self.file.parse(optional_keys(checkpoint.family.settings), self.spec.models[name].processor, *place)
        settings = given.model_dump(exclude_unset=True) if given else {}
        with self.file.at(*place):
            settings |= checkpoint.family.implied_settings(checkpoint.config, settings)
        return settings

    def _concept(self, name: str) -> Concept | None:
        spec = self.spec.concepts.get(name)
        if not spec:
            return built_in(name) if name in BUILT_IN else None
        file = self.file
        instructions: tuple[str, ...] = ()
        with file.at("concepts", name, "instructions"):
            instructions = read_instructions(file.beside(spec.instructions)) if spec.instructions else ()
        _check_concept_keys(file, name, spec)
        with file.at("concepts", name, "vector"):
            vector = VectorFile.read(file.beside(spec.vector)) if spec.vector else None
            with file.at("concepts", name, "pairs" if spec.pairs else "file"):
                sentences = read_concept(file.beside(spec.file)) if spec.file else ()
                pairs = read_pairs(file.beside(spec.pairs), spec.read) if spec.pairs else None
                return Concept(name, sentences, spec.definition, instructions, vector, pairs)
        return None

    def check_judge(self) -> None:
        assert self.spec.judge
        with self.file.at("judge"):
            self.spec.judge.api_key()
            require_extra("judge", "openai")

    def _release(self, subject: Subject) -> Release | None:
        sae = subject.spec.sae
        with self.file.at("models", subject.name, "sae"):
            if not sae:
                raise InputError(f"the method 'sae' needs the SAEs of {subject.name}: add 'sae: {{path: ...}}'")
            if self.spec.judge and not sae.neuronpedia:
                raise InputError("an LLM judges from Neuronpedia: set 'neuronpedia', or use 'judge: selectivity'")
            return Release.find(sae.format, sae.path, self.file.path.parent, sae.width, sae.neuronpedia)
        if self.file.problems or not sae:
            return None
        # It is out of reach, but its cells can be counted.
        layers: dict[int, tuple[str, ...]] = {n: (str(n),) for n in range(subject.backbone.checkpoint.depth)}
        return Release(sae.format, Repo(sae.path, "", {}), layers, sae.neuronpedia)


def _check_concept_keys(file: JobFile, name: str, spec: ConceptSpec) -> None:
    if not (spec.file or spec.pairs or spec.vector):
        file.complain(("concepts", name), "a concept needs a 'file' of sentences, 'pairs', or a 'vector'")
    if spec.file and spec.pairs:
        file.complain(("concepts", name, "pairs"), "give a 'file' of sentences or 'pairs', but not both")
    if "read" in spec.model_fields_set and not spec.pairs:
        file.complain(("concepts", name, "read"), "'read' applies only to 'pairs'")
