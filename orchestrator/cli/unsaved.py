"""A model, and perhaps a concept, named on the command line and resolved as a job's would be."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.job.file import JobFile
from orchestrator.job.resolved import ResolvedJob, Subject
from orchestrator.job.schema import JobSpec
from orchestrator.studies import grid
from orchestrator.studies.cells import Steering
from orchestrator.studies.context import VECTOR_METHODS, StudyContext
from steering.catalogue.models import MODELS
from steering.errors import InputError, unknown
from steering.plugins import is_plugin
from steering.registry import TARGETS
from steering.vectors.files import SUFFIXES
from steering.vectors.methods.imported import IMPORTED
from workers.hardware import detect


def resolve_model(model: str, settings: Sequence[str], concept: str = "") -> tuple[ResolvedJob, Subject]:
    """`model` is a hub id, a folder or a catalogue name, or a job, whose first model and concepts are then meant."""
    if JobFile.locate(Path(model)).is_file() and model not in MODELS:
        file = JobFile.read(Path(model))
    else:
        file = JobFile(None, {"models": {Path(model).name: {"path": model}}, "studies": {"none": {}}})
    for setting in settings:
        file.change(f"models.*.{setting}")
    path = Path(concept)
    if path.suffix:
        key = "vector" if path.suffix in SUFFIXES else "file"
        file.assign(("concepts", concept), {key: str(path.resolve())})
    spec = file.parse(JobSpec, file.named)
    if not spec:
        raise file.error()
    job = ResolvedJob(file, spec, detect(), limit=None, fetch=False)
    subject = job.subject(next(iter(spec.models)))
    if not subject or file.errors:
        raise file.error()
    return job, subject


def steering_of(job: ResolvedJob, subject: Subject, concept: str, method: str, settings: dict[str, Any]) -> Steering:
    """Return the first cell of the grid that has these settings."""
    context = StudyContext("try", job, lambda _: [])
    usable = [name for name in VECTOR_METHODS if name != "sae"]
    TARGETS.check(settings["targets"][0])
    study = job.file.parse(grid.Study, settings, "studies", "try")
    for found in context.concepts([concept]) if study else ():
        assert study
        method = method if found.has_examples else IMPORTED
        if not is_plugin(method) and method not in usable:
            raise InputError(unknown("method", method, usable))
        groups = list(grid.steerings(context, study, subject, found, method))
        if not job.file.errors:
            return groups[0][0]
    raise InputError("\n".join(problem.partition("studies.try.")[2] or problem for problem in job.file.errors))
