"""Make the vectors, projections and adapters that a run lacks, once each. One that fails leaves the others alone."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from orchestrator.llm.client import CallError
from orchestrator.run import cost
from orchestrator.run.artifacts import AnyRecipe, ArtifactStore
from orchestrator.run.needs import NeedsFinder
from orchestrator.run.routines import Routines
from orchestrator.run.scheduler import Scheduler
from orchestrator.run.work import Task
from orchestrator.studies import Steps
from orchestrator.studies.cells import Finetuning
from orchestrator.studies.plan import Plan
from steering.vectors.methods.projection import Projection
from steering.vectors.methods.sae import Candidate, SaeRecipe
from steering.vectors.recipe import Backbone, Recipe
from warehouse.writer import Writer
from workers.lora import LoraRecipe, TrainingSample

if TYPE_CHECKING:
    from orchestrator.llm.judge import Judge, Ruling


class ArtifactMaker:
    def __init__(
        self, plan: Plan, writer: Writer, scheduler: Scheduler, routines: Routines, needs: NeedsFinder
    ) -> None:
        self.plan = plan
        self.writer = writer
        self.scheduler = scheduler
        self.routines = routines
        self.needs = needs
        with writer.read() as connection:
            self.store = ArtifactStore(writer.folder, connection)
        self.started: set[int] = set()  # recipe keys
        self.ended: set[int] = set()
        self.failures: dict[int, str] = {}
        self.priorities: dict[Backbone, int] = {}  # of the first study that needed each
        self.extractions: dict[object, tuple[Task, list[Recipe]]] = {}

        changes = [cell.change for stage in plan.stages for cell in stage.cells]
        self.finetunings = {change.recipe.key: change for change in changes if isinstance(change, Finetuning)}
        self.swept = {recipe.key for stage in plan.stages for recipe in stage.recipes if isinstance(recipe, SaeRecipe)}
        self.sae_recipes: dict[object, dict[int, Recipe]] = defaultdict(dict)
        for reading in plan.readings:
            if isinstance(reading.recipe, SaeRecipe):
                self.sae_recipes[_batch_of(reading.recipe)][reading.recipe.key] = reading.recipe

    def make(self, recipes: Iterable[AnyRecipe], priority: int) -> Steps[None]:
        """Wait until each of these is stored, or is in `failures`."""
        wanted = {recipe.key: recipe for recipe in recipes}
        for key, recipe in wanted.items():
            if key not in self.started:
                self.started.add(key)
                self.routines.start(self._make(recipe, priority))
        yield lambda: self.ended.issuperset(wanted)

    def _make(self, recipe: AnyRecipe, priority: int) -> Steps[None]:
        if self.store.holds(recipe):
            failure = None
        elif isinstance(recipe, LoraRecipe):
            failure = yield from self._train(recipe, priority)
        else:
            failure = yield from self._derive(recipe, priority)
        if failure:
            self.failures[recipe.key] = failure
        self.ended.add(recipe.key)

    def _train(self, recipe: LoraRecipe, priority: int) -> Steps[str | None]:
        change = self.finetunings[recipe.key]
        settings = ", ".join(f"{name} {value:g}" for name, value in recipe.params.items())
        task = Task(
            needs=self.needs.to_train(recipe.setup),
            priority=priority,
            about=f"Training LoRA, {settings}",
            seconds=cost.training(change),
            method="train",
            arguments=lambda: (recipe, [TrainingSample.of(sample) for sample in change.samples]),
        )
        self.scheduler.add(task)
        yield lambda: task.is_over
        if task.failure:
            return f"An adapter could not be trained: {task.failure}"
        self.store.keep_adapter(recipe, task.result)
        return None

    def _derive(self, recipe: Recipe, priority: int) -> Steps[str | None]:
        if not recipe.reads_backbone:
            self.store.keep_vector(recipe, recipe.derive(()))
            return None
        task, batch = self._extraction(recipe, priority)
        yield lambda: task.is_over
        if task.failure:
            return f"A vector could not be made: {task.failure}"
        product = task.result[batch.index(recipe)]
        if isinstance(recipe, SaeRecipe):
            return (yield from self._judge(recipe, product))
        if isinstance(recipe, Projection):
            self.writer.add_rows("points", [point | {"recipe": recipe.file_name} for point in product])
            self.store.note_rows(recipe)
        else:
            self.store.keep_vector(recipe, product)
        return None

    def _extraction(self, recipe: Recipe, priority: int) -> tuple[Task, list[Recipe]]:
        """Return the task that follows a recipe, and all the recipes that it follows."""
        name = _batch_of(recipe)
        if name in self.extractions:
            return self.extractions[name]
        earliest = self.priorities.setdefault(recipe.backbone, priority)
        if isinstance(recipe, SaeRecipe):
            planned = self.sae_recipes[name] | {recipe.key: recipe}
            batch = [each for each in planned.values() if not self.store.holds(each)]
            seconds = cost.EXTRACTION_SECONDS * len(batch) + cost.SLOW_DISK * cost.SAE_BYTES / cost.DISK_RATE
        else:
            batch = [recipe]
            seconds = cost.EXTRACTION_SECONDS
            priority = earliest  # It takes moments, and later the backbone would have to be loaded again.
        task = Task(
            needs=self.needs.to_extract(recipe),
            priority=priority,
            about=f"Extracting vectors from {recipe.backbone.checkpoint.name}",
            seconds=seconds,
            method="extract",
            arguments=lambda: (batch, self.plan.device),
        )
        self.scheduler.add(task)
        self.extractions[name] = task, batch
        return task, batch

    @cached_property
    def judge(self) -> "Judge":
        from orchestrator.llm.judge import Judge

        assert self.plan.spec.judge
        return Judge(self.plan.spec.judge, self.writer)

    def _judge(self, recipe: SaeRecipe, candidates: Sequence[Candidate]) -> Steps[str | None]:
        rulings: list[Ruling] = [(recipe.keeps(candidate), None) for candidate in candidates]
        if recipe.judge:
            if recipe.key not in self.swept:  # The judge first sees what sweeps are waiting for.
                yield lambda: self.ended.issuperset(self.swept & self.started)
            features = [candidate.feature for candidate in candidates]
            try:
                rulings = yield from self.routines.in_background(partial(self.judge.rule, recipe, features))
            except CallError as error:
                return f"SAE features are still unjudged: {error}"

        rows = []
        kept = []
        for candidate, (is_kept, verdict) in zip(candidates, rulings, strict=True):
            shares = {"anchor_share": candidate.anchor_share, "control_share": candidate.control_share}
            rows.append({"feature": candidate.feature, "kept": is_kept, "verdict": verdict} | shares)
            if is_kept:
                kept.append(candidate)
        self.writer.add_rows("features", [row | {"recipe": recipe.file_name} for row in rows or [{"kept": False}]])
        self.store.note_rows(recipe)
        self.store.keep_vector(recipe, recipe.directions(kept))
        return None


def _batch_of(recipe: Recipe) -> object:
    """An SAE is large, so one task follows all the recipes that read it. Any other recipe has a task of its own."""
    return (recipe.backbone, recipe.site) if isinstance(recipe, SaeRecipe) else recipe.key
