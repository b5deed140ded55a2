"""Turn a job file into experiments, or into a list of all that is wrong with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.dataset import Dataset
from orchestrator.job import JobFile
from orchestrator.materials import Materials
from orchestrator.schema import JobSpec
from orchestrator.stage import Reading, Stage
from orchestrator.studies import STUDIES, Experiment
from orchestrator.studies.brief import Brief
from steering.errors import InputError, unknown
from steering.methods.sae import SaeRecipe
from workers.engine import ENGINES
from workers.hardware import Hardware

PATH_KEYS = ("file", "instructions", "path", "backbone", "repo", "items", "humans", "vector")


@dataclass(frozen=True)
class Options:
    """What the command line changes about a job."""

    engine: str | None = None
    only: Sequence[str] = ()
    changes: Sequence[str] = ()
    limit: int | None = None


@dataclass(frozen=True)
class Plan:
    name: str
    spec: JobSpec
    device: str
    studies: dict[str, list[Experiment]]  # each after any that it draws on
    is_whole: bool  # whether these are all the job's studies
    resolved: dict[str, Any]  # the job with its defaults and revisions, and without any folder of this machine
    unfetched: dict[str, Dataset]
    missing: InputError | None  # what must be opened or supplied before it can run
    notes: list[str]

    @property
    def experiments(self) -> list[Experiment]:
        return [experiment for experiments in self.studies.values() for experiment in experiments]

    @property
    def stages(self) -> list[Stage]:
        return [stage for experiment in self.experiments for stage in experiment.stages]

    @property
    def readings(self) -> list[Reading]:
        """Those that studies list, and the features behind each SAE vector."""
        steerings = ((stage, s) for stage in self.stages for s in stage.steerings if isinstance(s.recipe, SaeRecipe))
        behind = {(t.study, t.subject.name, s.concept, s.layer): s.recipe for t, s in steerings}
        listed = [reading for experiment in self.experiments for reading in experiment.readings]
        return listed + [Reading(*place, recipe) for place, recipe in behind.items()]


def make_plan(job: Path, hardware: Hardware, options: Options = Options(), fetch: bool = False) -> Plan:
    """Unless told to `fetch`, download no dataset: stand-ins then take the place of its samples."""
    file = JobFile.read(job, options.changes)
    if not (spec := file.parse(JobSpec, file.named)):
        raise file.error()
    if options.engine:
        spec = spec.model_copy(update={"engine": ENGINES.check(options.engine)})
    with file.at("engine"):
        if ENGINES.check(spec.engine) == "vllm" and not hardware.has_vllm:
            raise InputError("vLLM is not installed; install this project with its extra [vllm]")
    if stray := next((name for name in options.only if name not in spec.studies), None):
        raise InputError(f"--only: {unknown('study', stray, spec.studies)}")

    materials, device = Materials(file, spec, hardware, options.limit, fetch), hardware.device(spec.device)
    studies, settings = _design(materials, options.only or [*spec.studies])
    if not options.only:  # A mistake counts even in what no study uses.
        materials.resolve_all()
    if file.problems:
        raise file.error()

    resolved: dict[str, Any] = spec.model_dump(mode="json")
    resolved |= {"device": device, "studies": settings, "limit": options.limit}
    stages = [stage for experiments in studies.values() for experiment in experiments for stage in experiment.stages]
    for subject in filter(None, map(materials.subject, {stage.subject.name for stage in stages})):
        model, backbone, entry = subject.setup.checkpoint, subject.backbone.checkpoint, resolved["models"][subject.name]
        entry |= {"path": model.name, "revision": model.revision, "dtype": subject.setup.dtype}
        entry |= {"backbone": backbone.name, "backbone_revision": backbone.revision, "model_type": model.stack_type}
    used = filter(None, map(materials.dataset, dict.fromkeys(s.dataset for s in stages if s.dataset in spec.datasets)))
    unfetched = {dataset.name: dataset for dataset in used if dataset.unfetched}
    name, missing = file.run_name(options.limit), file.error() if file.missing else None
    is_whole = len(studies) == len(spec.studies)
    return Plan(name, spec, device, studies, is_whole, _portable(resolved), unfetched, missing, file.notes)


def ready_plan(job: Path, hardware: Hardware, options: Options, say: Callable[[str], None]) -> Plan:
    """Return a plan that can run. Datasets are fetched only once nothing else stands in its way."""
    plan = make_plan(job, hardware, options)
    if plan.unfetched and not plan.missing:
        say(f"Fetching {', '.join(plan.unfetched)}")
        plan = make_plan(job, hardware, options, fetch=True)
    if plan.missing:
        raise plan.missing
    list(map(say, plan.notes))
    return plan


def _design(materials: Materials, names: Sequence[str]) -> tuple[dict[str, list[Experiment]], dict[str, Any]]:
    """Return the experiments and the settings of these studies, and of any that they draw on."""
    studies: dict[str, list[Experiment]] = {}
    settings = {}

    def experiments_of(name: str) -> list[Experiment]:
        given = materials.spec.studies[name]
        if name not in studies:
            with materials.file.at("studies", name, "kind"):
                kind = STUDIES.load(str(given.get("kind", "grid")))
                if study := materials.file.parse(kind.Study, given, "studies", name):
                    studies[name] = list(kind.design(Brief(name, materials, experiments_of), study))
                    settings[name] = study.model_dump(mode="json", by_alias=True)
        return studies.setdefault(name, [])

    for name in names:
        experiments_of(name)
    return studies, settings


def _portable(node: Any, name: str = "") -> Any:
    if isinstance(node, dict):
        return {each: _portable(value, each) for each, value in node.items()}
    is_path = (
        name in PATH_KEYS and isinstance(node, str) and (name in ("file", "vector") or node.startswith(("/", "~", ".")))
    )
    return Path(node).name if is_path else node
