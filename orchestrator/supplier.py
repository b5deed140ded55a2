"""Make the vectors, projections and adapters that a run lacks, once each, and keep them in the warehouse."""

import asyncio
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from orchestrator import cost
from orchestrator.cells import Finetuning, Steering
from orchestrator.crew import Crew
from orchestrator.llm import CallError
from orchestrator.plan import Plan
from orchestrator.stage import Stage
from orchestrator.stock import Stock
from steering.errors import AccessError, SampleError
from steering.methods.gauge import Gauge, rescaled
from steering.methods.imported import ImportedRecipe
from steering.methods.projection import Projection
from steering.methods.sae import Candidate, SaeRecipe
from steering.vectors import Backbone, Recipe, to_safetensors
from warehouse.folder import commit
from warehouse.writer import Writer
from workers.lora import CONFIG, WEIGHTS, Lesson, LoraRecipe

UNMADE: dict[type[Exception], str] = {
    CallError: "SAE features are still unjudged",
    SampleError: "LoRA adapters could not be trained",
    AccessError: "A download failed",
}


class Supplier:
    def __init__(self, plan: Plan, writer: Writer, crew: Crew) -> None:
        self.plan, self.writer, self.errand, self.tasks = plan, writer, crew.errand, crew.tasks
        self.say, self.loading = crew.say, crew.loading
        with writer.read() as connection:
            self.stock = Stock(writer.folder, connection)
        changes = [cell.change for stage in plan.stages for cell in stage.cells]
        self.steering = {r.key: r for c in changes if isinstance(c, Steering) for r in c.recipes}
        self.planned = self.steering | {reading.recipe.key: reading.recipe for reading in plan.readings}
        self.finetunings = {c.recipe.key: c for c in changes if isinstance(c, Finetuning)}
        self.making: dict[int, asyncio.Task[None]] = {}
        self.extracting: dict[Backbone, asyncio.Task[dict[int, Any]]] = {}
        self.failures: dict[int, str] = {}  # by recipe key

    async def supply(self, recipes: Iterable[Recipe | LoraRecipe]) -> set[int]:
        """Have these stored, and return the keys of any that could not be made."""
        wanted = {recipe.key: recipe for recipe in recipes}
        for key, recipe in wanted.items():
            if key not in self.making and not self.stock.holds(recipe):
                self.making[key] = self.tasks.create_task(self._make(recipe))
        if running := [self.making[key] for key in wanted if key in self.making]:
            await asyncio.gather(*running)
        return wanted.keys() & self.failures.keys()

    async def equip(self, stage: Stage) -> bool:
        """Have all that a stage's cells apply stored, and return whether that could be done."""
        adapters = [cell.change.recipe for cell in stage.cells if isinstance(cell.change, Finetuning)]
        if await self.supply([*adapters, *(recipe for steering in stage.steerings for recipe in steering.recipes)]):
            return False
        for name, steering in {each.file_name: each for each in stage.steerings if each.gauge}.items():
            if not (path := self.writer.folder.vector(name)).exists():
                parts = [recipe.file_name for recipe in steering.recipes]
                commit(path, to_safetensors(rescaled(*map(self.stock.directions, parts)), {"made of": parts}))
        return True

    async def _make(self, recipe: Recipe | LoraRecipe) -> None:
        try:
            await (self._train(recipe) if isinstance(recipe, LoraRecipe) else self._derive(recipe))
        except (CallError, SampleError, AccessError) as error:
            reason = f"{UNMADE[type(error)]}: {error}"
            if not any(other.startswith(UNMADE[type(error)]) for other in self.failures.values()):
                self.say(f"{reason}\nThe rest of the job goes on.")
            self.failures[recipe.key] = reason

    async def _train(self, recipe: LoraRecipe) -> None:
        about = "Training LoRA, " + ", ".join(f"{name} {value:g}" for name, value in recipe.params.items())
        change, model = self.finetunings[recipe.key], ("train", recipe.setup.key)
        estimate = self.loading(recipe.setup.checkpoint) + cost.training(change)
        files = await self.errand(about, estimate, model, "train", lambda: (recipe, [*map(Lesson.of, change.samples)]))
        for name in (CONFIG, WEIGHTS):  # The weights mark it as whole.
            commit(self.writer.folder.adapter(recipe.folder_name) / name, files[name])

    async def _derive(self, recipe: Recipe) -> None:
        if isinstance(recipe, ImportedRecipe):
            self._keep(recipe, recipe.derive())
            return
        if recipe.backbone not in self.extracting:
            self.extracting[recipe.backbone] = asyncio.create_task(self._extract(recipe.backbone))
        derived = await self.extracting[recipe.backbone]
        if isinstance(recipe, SaeRecipe):
            if isinstance(candidates := derived.pop(recipe.key), AccessError):
                raise candidates
            if recipe.key not in self.steering:  # The judge first sees what sweeps are waiting for.
                await self.supply(self.steering.values())
            self._keep(recipe, recipe.directions(await self._sift(recipe, candidates)))

    async def _extract(self, backbone: Backbone) -> dict[int, Any]:
        """A backbone is loaded once, for all that the job lacks from it, and so is each SAE."""
        planned = (recipe for recipe in self.planned.values() if not isinstance(recipe, ImportedRecipe))
        missing = [r for r in planned if r.backbone == backbone and not self.stock.holds(r)]
        missing.sort(key=lambda recipe: recipe.site.layer if isinstance(recipe, SaeRecipe) else -1)
        about = f"Extracting {len(missing)} vector(s) from {backbone.checkpoint.name}"
        if all(isinstance(recipe, Gauge) for recipe in missing):
            about = f"Measuring the residual norms of {backbone.checkpoint.name}"
        saes = sum(isinstance(recipe, SaeRecipe) for recipe in missing)
        estimate = self.loading(backbone.checkpoint, saes=saes) + len(missing)
        derived = await self.errand(about, estimate, backbone, "extract", lambda: (missing, self.plan.device))
        for recipe, product in zip(missing, derived, strict=True):
            if isinstance(recipe, Projection):
                self.writer.add_rows("points", [point | {"recipe": recipe.file_name} for point in product])
            elif not isinstance(recipe, SaeRecipe):
                self._keep(recipe, product)
        return {recipe.key: product for recipe, product in zip(missing, derived, strict=True)}

    def _keep(self, recipe: Recipe, directions: Any) -> None:
        origin = {} if isinstance(recipe, ImportedRecipe) else {"backbone": recipe.backbone.checkpoint.name}
        commit(self.writer.folder.vector(recipe.file_name), to_safetensors(directions, origin | recipe.provenance))

    @cached_property
    def judge(self) -> Any:
        from orchestrator.judge import Judge

        return Judge(self.plan.spec.judge, self.writer) if self.plan.spec.judge else None

    async def _sift(self, recipe: SaeRecipe, candidates: list[Candidate]) -> list[Candidate]:
        features = [candidate.feature for candidate in candidates]
        rulings = (
            await self.judge.rule(recipe, features) if recipe.judge else [(recipe.keeps(c), None) for c in candidates]
        )
        rows = [
            {"feature": c.feature, "anchor_share": c.anchor_share, "control_share": c.control_share}
            | {"kept": kept, "verdict": verdict}
            for c, (kept, verdict) in zip(candidates, rulings, strict=True)
        ]
        self.writer.add_rows("features", [row | {"recipe": recipe.file_name} for row in rows or [{"kept": False}]])
        self.writer.flush()  # before the vector's file, which marks the layer as done
        return [candidate for candidate, (kept, _) in zip(candidates, rulings, strict=True) if kept]
