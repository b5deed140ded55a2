"""A job's models, concepts and datasets, resolved and checked without loading any weights."""

from dataclasses import dataclass, replace

from orchestrator.job import DatasetSpec, JobFile, JobSpec, ModelSpec, optional_keys
from steering.checkpoint import pin
from steering.concepts import BUILT_IN, Sentence, read_concept
from steering.datasets import Settings
from steering.errors import InputError, unknown
from steering.registry import METRICS, SOURCES
from steering.samples import Sample, pose
from steering.vectors import Backbone
from workers.engine import ENGINES, Setup
from workers.hardware import Hardware


@dataclass(frozen=True)
class Subject:
    """A model under study."""

    name: str
    setup: Setup
    backbone: Backbone
    prefix: str


@dataclass(frozen=True)
class Dataset:
    name: str
    concept: str
    samples: list[Sample]

    def split(self, name: str, subject: Subject) -> list[Sample]:
        samples = [sample for sample in self.samples if sample.split == name]
        return [replace(s, prompt=f"{subject.prefix} {s.prompt}") for s in samples] if subject.prefix else samples


@dataclass(frozen=True)
class Materials:
    """Whatever failed to resolve is left out, and noted as a problem in the job file."""

    spec: JobSpec
    subjects: dict[str, Subject]
    concepts: dict[str, tuple[Sentence, ...]]
    datasets: dict[str, Dataset]


def gather(file: JobFile, spec: JobSpec, hardware: Hardware) -> Materials:
    materials = Materials(spec, {}, {name: read_concept(path) for name, path in BUILT_IN.items()}, {})
    with file.at("engine"):
        if ENGINES.check(spec.engine) == "vllm" and not hardware.has_vllm:
            raise InputError("vLLM is not installed; install this project with its extra [vllm]")
    for name, model in spec.models.items():
        with file.at("models", name, "path"):
            materials.subjects[name] = _subject(file, name, model, spec, hardware)
    for name, concept in spec.concepts.items():
        with file.at("concepts", name, "file"):
            materials.concepts[name] = read_concept(file.beside(concept.file))
    for name, dataset in spec.datasets.items():
        if dataset.concept not in (concepts := {*BUILT_IN, *spec.concepts}):
            file.complain(("datasets", name, "concept"), unknown("concept", dataset.concept, concepts))
        if samples := _samples(file, name, dataset, spec.seed):
            materials.datasets[name] = Dataset(name, dataset.concept, samples)
    return materials


def _subject(file: JobFile, name: str, model: ModelSpec, job: JobSpec, hardware: Hardware) -> Subject:
    checkpoint = backbone = pin(model.path, file.path.parent, model.revision)
    with file.at("models", name, "backbone"):
        if model.backbone:
            backbone = pin(model.backbone, file.path.parent, model.backbone_revision)
        if backbone.width != checkpoint.width:
            raise InputError(f"the backbone is {backbone.width} wide, but {checkpoint.name} is {checkpoint.width} wide")
    schema = optional_keys(checkpoint.family.settings)
    settings = file.parse(schema, model.processor, "models", name, "processor")
    processor = settings.model_dump(exclude_unset=True) if settings else {}
    device = hardware.device(job.device)
    options = model.vllm.model_dump(exclude_defaults=True) if job.engine == "vllm" else {}
    setup = Setup(checkpoint, job.engine, hardware.dtype(model.dtype, device), device, processor, options)
    if setup.refusal:
        raise InputError(f"the engine '{job.engine}' cannot run {checkpoint.name}: {setup.refusal}; choose another")
    return Subject(name, setup, Backbone(backbone, model.backbone_dtype), model.prefix.strip())


def _samples(file: JobFile, name: str, dataset: DatasetSpec, seed: int) -> list[Sample]:
    place, items = ("datasets", name), []
    from_file = dataset.source == "file"
    if (stray := "size" if from_file else "file") in dataset.model_fields_set:
        file.complain((*place, stray), f"'{stray}' does not apply to the source '{dataset.source}'")
    with file.at(*place, "file" if from_file else "source"):
        path = file.beside(dataset.file) if dataset.file else None
        items = SOURCES.load(dataset.source)(Settings(path, dataset.size, seed))
    with file.at(*place, "metric"):
        metric = METRICS.check(dataset.metric)
        return pose(items, metric, dataset.instruction.strip(), dataset.list_choices, dataset.max_new_tokens)
    return []
