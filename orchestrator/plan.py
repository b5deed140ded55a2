"""Turn a job file into experiments, or into a list of all that is wrong with it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.job import JobFile, JobSpec
from orchestrator.materials import gather
from orchestrator.stage import Stage
from orchestrator.studies import STUDIES, Experiment, Kind
from workers.engine import ENGINES
from workers.hardware import Hardware


@dataclass(frozen=True)
class Plan:
    name: str
    device: str
    experiments: list[Experiment]
    resolved: dict[str, Any]  # the job with its defaults and revisions, and without any folder of this machine

    @property
    def stages(self) -> list[Stage]:
        return [stage for experiment in self.experiments for stage in experiment.stages]


def make_plan(job: Path, hardware: Hardware, engine: str | None = None) -> Plan:
    file = JobFile(job)
    document = {"name": file.path.stem, **file.document} if isinstance(file.document, dict) else file.document
    if not (spec := file.parse(JobSpec, document)):
        raise file.error()
    if engine:
        spec = spec.model_copy(update={"engine": ENGINES.check(engine)})
    materials = gather(file, spec, hardware)
    device = hardware.device(spec.device)
    resolved: dict[str, Any] = spec.model_dump(mode="json", exclude={"studies"}) | {"device": device, "studies": {}}
    experiments: list[Experiment] = []
    for name, study in spec.studies.items():
        with file.at("studies", name, "kind"):
            kind: Kind = STUDIES.load(str(study.get("kind", "grid")))
            if study_spec := file.parse(kind.schema, study, "studies", name):
                experiments += kind.design(file, name, study_spec, materials)
                resolved["studies"][name] = study_spec.model_dump(mode="json")
    if file.problems:
        raise file.error()

    for name, subject in materials.subjects.items():
        model, backbone = subject.setup.checkpoint, subject.backbone.checkpoint
        resolved["models"][name] |= {"path": model.name, "revision": model.revision, "dtype": subject.setup.dtype}
        resolved["models"][name] |= {"backbone": backbone.name, "backbone_revision": backbone.revision}
    for entry in [*resolved["concepts"].values(), *resolved["datasets"].values()]:
        entry["file"] = entry["file"] and Path(entry["file"]).name
    return Plan(spec.name, device, experiments, resolved)
