"""A model, and perhaps a concept, named on the command line and resolved as a job's would be."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.cells import Steering
from orchestrator.job import JobFile
from orchestrator.materials import Materials, Subject
from orchestrator.schema import JobSpec
from orchestrator.studies.brief import VECTOR_METHODS, Brief
from steering.catalogue.models import MODELS
from steering.errors import InputError, unknown
from steering.methods.imported import IMPORTED
from steering.plugins import is_plugin
from steering.portable import SUFFIXES
from steering.registry import TARGETS
from workers.hardware import detect


def materials_for(model: str, settings: Sequence[str], concept: str = "") -> tuple[Materials, Subject]:
    """`model` is a hub id, a folder or a catalogue name, or a job, whose first model and concepts are then meant."""
    is_job = JobFile.locate(Path(model)).is_file()
    bare: dict[str, Any] = {"models": {Path(model).name: {"path": model}}, "studies": {"none": {}}}
    file = JobFile.read(Path(model)) if is_job and model not in MODELS else JobFile(None, bare)
    for setting in settings:
        file.change(f"models.*.{setting}")
    if (path := Path(concept)).suffix:
        file.assign(("concepts", concept), {"vector" if path.suffix in SUFFIXES else "file": str(path.resolve())})
    spec = file.parse(JobSpec, file.named)
    materials = spec and Materials(file, spec, detect(), None, fetch=False)
    if not materials or not (subject := materials.subject(next(iter(materials.spec.models)))) or file.errors:
        raise file.error()
    return materials, subject


def steering_of(materials: Materials, subject: Subject, concept: str, method: str, layer: int, target: str) -> Steering:
    brief = Brief("try", materials, lambda _: [])
    for found in brief.concepts([concept]):
        method = method if found.sentences else IMPORTED
        if not is_plugin(method) and method not in (usable := [name for name in VECTOR_METHODS if name != "sae"]):
            raise InputError(unknown("method", method, usable))
        recipes = brief.recipes(subject, found, method, brief.steered_layers(subject, [layer]))
        if not materials.file.errors:
            return Steering(concept, recipes[layer], TARGETS.check(target), layer, 1.0)
    raise InputError("\n".join(problem.partition("studies.try.")[2] or problem for problem in materials.file.errors))
