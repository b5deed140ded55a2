"""A job's models, concepts and datasets, resolved and checked on first use, without loading any weights."""

from dataclasses import dataclass, replace
from functools import cache

from orchestrator.dataset import Dataset, read_dataset
from orchestrator.job import JobFile
from orchestrator.schema import JobSpec, ModelSpec, optional_keys
from steering.catalogue.models import OUTLINES
from steering.checkpoint import Checkpoint, pin
from steering.concepts import BUILT_IN, Concept, built_in, read_concept, read_instructions
from steering.errors import InputError
from steering.hub import Repo
from steering.plugins import Plugin
from steering.portable import Portable
from steering.saes import Release
from steering.samples import Sample, spaced
from steering.vectors import Backbone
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
        return replace(self.backbone, checkpoint=self.setup.checkpoint)

    def asked(self, dataset: Dataset, samples: list[Sample]) -> list[Sample]:
        """The samples as this model is asked them."""
        if whole := self.spec.prompts.get(dataset.spec.source):
            return [replace(sample, lead=whole, question="") for sample in samples]
        prefix = self.spec.prefix.strip() * dataset.spec.model_prefix
        return [replace(sample, lead=spaced(prefix, sample.lead)) for sample in samples] if prefix else samples


class Materials:
    """What fails to resolve is None, and is noted in the job file."""

    def __init__(self, file: JobFile, spec: JobSpec, hardware: Hardware, limit: int | None, fetch: bool) -> None:
        self.file, self.spec, self.hardware, self.limit = file, spec, hardware, limit
        self.concept_names = {*BUILT_IN, *spec.concepts}
        self.subject, self.concept, self.release = cache(self._subject), cache(self._concept), cache(self._release)
        self.plugin = cache(lambda name: Plugin.find(name, file.path.parent))
        self.dataset = cache(lambda name: read_dataset(file, name, spec, self.concept_names, limit, fetch))

    def resolve_all(self) -> None:
        list(map(self.subject, self.spec.models))
        list(map(self.concept, self.spec.concepts))
        list(map(self.dataset, self.spec.datasets))

    def _pin(self, model: str, key: str, path: str, revision: str | None) -> Checkpoint | None:
        with self.file.at("models", model, key):
            return pin(path, self.file.path.parent, revision, self.spec.models[model].trust_remote_code)
        return Checkpoint.of(path, "", OUTLINES[path][0]) if path in OUTLINES else None

    def _subject(self, name: str) -> Subject | None:
        file, job, model = self.file, self.spec, self.spec.models[name]
        checkpoint = self._pin(name, "path", model.path, model.revision)
        backbone = (
            self._pin(name, "backbone", model.backbone, model.backbone_revision) if model.backbone else checkpoint
        )
        if not checkpoint or not backbone:
            return None
        if backbone.width != checkpoint.width and backbone.revision and checkpoint.revision:
            widths = f"the backbone is {backbone.width} wide, but {checkpoint.name} is {checkpoint.width} wide"
            file.complain(("models", name, "backbone"), widths)
        settings = file.parse(optional_keys(checkpoint.family.settings), model.processor, "models", name, "processor")
        processor = settings.model_dump(exclude_unset=True) if settings else {}
        device = self.hardware.device(job.device)
        options = model.vllm.model_dump(exclude_defaults=True) if job.engine == "vllm" else {}
        setup = Setup(checkpoint, job.engine, self.hardware.dtype(model.dtype, device), device, processor, options)
        if setup.refusal and "engine" not in job.model_fields_set:
            file.notes.append(f"{name} runs on the slower engine 'reference', not 'fork': {setup.refusal}")
            setup = replace(setup, engine="reference")
        if setup.refusal:
            refusal = f"the engine '{job.engine}' cannot run {checkpoint.name}: {setup.refusal}; choose another"
            file.complain(("models", name, "path"), refusal)
        return Subject(name, setup, Backbone(backbone, model.backbone_dtype), model)

    def _concept(self, name: str) -> Concept | None:
        if not (spec := self.spec.concepts.get(name)):
            return built_in(name) if name in BUILT_IN else None
        instructions: tuple[str, ...] = ()
        with self.file.at("concepts", name, "instructions"):
            instructions = read_instructions(self.file.beside(spec.instructions)) if spec.instructions else ()
        if not spec.file and not spec.vector:
            self.file.complain(("concepts", name), "a concept needs a 'file' of sentences, or a 'vector'")
        with self.file.at("concepts", name, "vector"):
            vector = Portable.read(self.file.beside(spec.vector)) if spec.vector else None
            with self.file.at("concepts", name, "file"):
                sentences = read_concept(self.file.beside(spec.file)) if spec.file else ()
                return Concept(name, sentences, spec.definition, instructions, vector)
        return None

    def _release(self, subject: Subject) -> Release | None:
        with self.file.at("models", subject.name, "sae"):
            if not (sae := subject.spec.sae):
                raise InputError(f"the method 'sae' needs the SAEs of {subject.name}: add 'sae: {{path: ...}}'")
            if self.spec.judge and not sae.neuronpedia:
                raise InputError("an LLM judges from Neuronpedia: set 'neuronpedia', or use 'judge: selectivity'")
            return Release.find(sae.format, sae.path, self.file.path.parent, sae.width, sae.neuronpedia)
        if self.file.problems or not sae:
            return None
        # Out of reach, but its cells can be counted.
        layers: dict[int, tuple[str, ...]] = {n: (str(n),) for n in range(subject.backbone.checkpoint.depth)}
        return Release(sae.format, Repo(sae.path, "", {}), layers, sae.neuronpedia)
