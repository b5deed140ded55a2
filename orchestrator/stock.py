"""The vectors and adapters that a warehouse holds, and the edits that they make of cells."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache

import duckdb

from orchestrator.cells import Blinding, Borrowing, Cell, Finetuning, Prompting, Steering
from orchestrator.stage import Stage
from steering.methods import Floats
from steering.methods.projection import Projection
from steering.methods.sae import SaeRecipe
from steering.samples import Sample
from steering.vectors import Recipe, from_safetensors
from warehouse.folder import Folder
from workers.edits import Edit, Knockout, Steer
from workers.lora import WEIGHTS, LoraRecipe


class Stock:
    def __init__(self, folder: Folder, connection: duckdb.DuckDBPyConnection) -> None:
        self.folder = folder
        self.projected = {name for (name,) in connection.sql("SELECT DISTINCT recipe FROM stored.points").fetchall()}
        self.direction = cache(self._direction)

    def holds(self, recipe: Recipe | LoraRecipe) -> bool:
        if isinstance(recipe, LoraRecipe):
            return (self.folder.adapter(recipe.folder_name) / WEIGHTS).exists()
        if isinstance(recipe, Projection):
            return recipe.file_name in self.projected
        return self.folder.vector(recipe.file_name).exists()

    def _direction(self, file_name: str, layer: int) -> Floats:
        return self.directions(file_name)[layer].copy()

    def directions(self, file_name: str) -> Floats:
        return from_safetensors(self.folder.vector(file_name).read_bytes())

    def edit(self, cell: Cell) -> Edit | Callable[[Sample], Edit] | None:
        """A cell's edit, or how to get it for a sample."""
        match cell.change:
            case Steering(file_name=name, layer=layer, alpha=alpha, target=target, operation=operation):
                return Steer(self.direction(name, layer), layer, alpha, target, operation == "replace")
            case Finetuning(recipe=lora):
                return lora.adapter((self.folder.adapter(lora.folder_name) / WEIGHTS).read_bytes())
            case Prompting() | Borrowing():
                return cell.change.edit
            case Blinding(layer=layer):
                return Knockout(layer)
        return None

    def viable(self, stage: Stage, unjudged: Collection[int] = ()) -> Stage:
        """Leave out layers where no SAE feature was kept, and any group that lacks a verdict on some layer."""
        recipes = {s.recipe.key: s.recipe for s in stage.steerings if isinstance(s.recipe, SaeRecipe)}
        bare = {k for k, r in recipes.items() if self.holds(r) and not self.direction(r.file_name, r.site.layer).any()}

        def uses(cell: Cell, keys: Collection[int]) -> bool:
            return isinstance(cell.change, Steering) and cell.change.recipe.key in keys

        judged = (group for group in stage.groups if not any(uses(cell, unjudged) for cell in group))
        groups = ([cell for cell in group if not uses(cell, bare)] for group in judged)
        return replace(stage, groups=list(filter(None, groups)))
