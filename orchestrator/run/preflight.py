"""Find out, before any work, whether all that a job needs is within reach."""

from collections.abc import Callable
from pathlib import Path

import warehouse
from orchestrator.llm.client import check_model
from orchestrator.run.artifacts import ArtifactStore
from orchestrator.studies.plan import Options, Plan, make_plan
from steering.vectors.methods.sae import SaeRecipe
from warehouse.folder import Folder
from workers.hardware import Hardware


def stored_artifacts(root: Path) -> ArtifactStore:
    with warehouse.open(root, missing_ok=True, described=False) as connection:
        return ArtifactStore(Folder(root), connection)


def unjudged(plan: Plan, store: ArtifactStore) -> set[SaeRecipe]:
    """The SAE vectors that still wait for an LLM's verdicts."""
    recipes = [reading.recipe for reading in plan.readings]
    return {each for each in recipes if isinstance(each, SaeRecipe) and each.judge and not store.holds(each)}


def check_judge(plan: Plan, root: Path, say: Callable[[str], None]) -> None:
    """Ask the judge's endpoint about its model, if the job may have anything left to ask it."""
    grades_replies = any(stage.is_judged for stage in plan.stages)
    if plan.spec.judge and (grades_replies or unjudged(plan, stored_artifacts(root))):
        note = check_model(plan.spec.judge)
        if note:
            say(note)


def ready_plan(job: Path, hardware: Hardware, options: Options, root: Path, say: Callable[[str], None]) -> Plan:
    """Return a plan that can run. Datasets are fetched only once nothing else stands in its way."""
    plan = make_plan(job, hardware, options)
    if plan.missing:
        raise plan.missing
    check_judge(plan, root, say)
    if plan.unfetched:
        say(f"Fetching {', '.join(plan.unfetched)}")
        plan = make_plan(job, hardware, options, fetch=True)
    if plan.missing:
        raise plan.missing
    for note in plan.notes:
        say(note)
    return plan
