"""Make the vectors, projections and adapters that a run lacks, once each, and keep them in the warehouse."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import cached_property
from typing import Any

from orchestrator.cells import Finetuning, Steering
from orchestrator.llm import CallError
from orchestrator.plan import Plan
from orchestrator.stock import Stock
from steering.errors import SampleError
from steering.methods.projection import Projection
from steering.methods.sae import Candidate, SaeRecipe
from steering.vectors import Backbone, Recipe, to_safetensors
from warehouse.folder import commit
from warehouse.writer import Writer
from workers.lora import CONFIG, WEIGHTS, Lesson, LoraRecipe

# What it is about, the model that it loads, and the worker's method with its arguments -> what that returns
Errand = Callable[[str, object, str, Callable[[], tuple[Any, ...]]], Awaitable[Any]]


class Supplier:
    def __init__(self, plan: Plan, writer: Writer, errand: Errand, tasks: asyncio.TaskGroup) -> None:
        self.plan, self.writer, self.errand, self.tasks = plan, writer, errand, tasks
        with writer.read() as connection:
            self.stock = Stock(writer.folder, connection)
        changes = [cell.change for stage in plan.stages for cell in stage.cells]
        wanted = [c.recipe for c in changes if isinstance(c, Steering)] + [each.recipe for each in plan.readings]
        self.planned = {recipe.key: recipe for recipe in wanted}
        self.samples = {c.recipe.lessons: c.samples for c in changes if isinstance(c, Finetuning)}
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

    async def _make(self, recipe: Recipe | LoraRecipe) -> None:
        try:
            await (self._train(recipe) if isinstance(recipe, LoraRecipe) else self._derive(recipe))
        except CallError as error:
            self.failures[recipe.key] = f"SAE features are still unjudged: {error}"
        except SampleError as error:
            self.failures[recipe.key] = f"LoRA adapters could not be trained: {error}"

    async def _train(self, recipe: LoraRecipe) -> None:
        about = "Training LoRA, " + ", ".join(f"{name} {value:g}" for name, value in recipe.params.items())
        samples, model = self.samples[recipe.lessons], ("train", recipe.setup.key)
        files = await self.errand(about, model, "train", lambda: (recipe, list(map(Lesson.of, samples))))
        for name in (CONFIG, WEIGHTS):  # The weights mark it as whole.
            commit(self.writer.folder.adapter(recipe.folder_name) / name, files[name])

    async def _derive(self, recipe: Recipe) -> None:
        if recipe.backbone not in self.extracting:
            self.extracting[recipe.backbone] = self.tasks.create_task(self._extract(recipe.backbone))
        derived = await self.extracting[recipe.backbone]
        if isinstance(recipe, SaeRecipe):
            self._keep(recipe, recipe.directions(await self._sift(recipe, derived.pop(recipe.key))))

    async def _extract(self, backbone: Backbone) -> dict[int, Any]:
        """A backbone is loaded once, for all that the job lacks from it, and so is each SAE."""
        missing = [r for r in self.planned.values() if r.backbone == backbone and not self.stock.holds(r)]
        missing.sort(key=lambda recipe: recipe.site.layer if isinstance(recipe, SaeRecipe) else -1)
        about = f"Extracting {len(missing)} vector(s) from {backbone.checkpoint.name}"
        derived = await self.errand(about, backbone, "extract", lambda: (missing, self.plan.device))
        for recipe, product in zip(missing, derived, strict=True):
            if isinstance(recipe, Projection):
                self.writer.add_rows("points", [point | {"recipe": recipe.file_name} for point in product])
            elif not isinstance(recipe, SaeRecipe):
                self._keep(recipe, product)
        return {recipe.key: product for recipe, product in zip(missing, derived, strict=True)}

    def _keep(self, recipe: Recipe, directions: Any) -> None:
        commit(self.writer.folder.vector(recipe.file_name), to_safetensors(recipe, directions))

    @cached_property
    def judge(self) -> Any:
        from orchestrator.judge import Judge

        return Judge(self.plan.spec.judge, self.writer) if self.plan.spec.judge else None

    async def _sift(self, recipe: SaeRecipe, candidates: list[Candidate]) -> list[Candidate]:
        features = [candidate.feature for candidate in candidates]
        rulings = (
            await self.judge.rule(recipe, features) if self.judge else [(c.is_selective, None) for c in candidates]
        )
        rows = [
            {"feature": c.feature, "anchor_share": c.anchor_share, "control_share": c.control_share}
            | {"kept": kept, "verdict": verdict}
            for c, (kept, verdict) in zip(candidates, rulings, strict=True)
        ]
        self.writer.add_rows("features", [row | {"recipe": recipe.file_name} for row in rows or [{"kept": False}]])
        self.writer.flush()  # before the vector's file, which marks the layer as done
        return [candidate for candidate, (kept, _) in zip(candidates, rulings, strict=True) if kept]
