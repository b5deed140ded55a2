"""Artifacts: the vectors, projections and adapters that a warehouse holds, and the edits that they make of cells."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import duckdb

from orchestrator.studies.cells import Borrowing, Cell, Finetuning, ImageKnockout, Prompting, Steering
from orchestrator.studies.stage import Stage
from steering.datasets.samples import Sample
from steering.vectors.methods import Floats
from steering.vectors.methods.norms import rescaled
from steering.vectors.methods.projection import Projection
from steering.vectors.methods.sae import SaeRecipe
from steering.vectors.recipe import Recipe, from_safetensors, to_safetensors
from warehouse.folder import Folder, commit
from workers.edits import Edit, Knockout, Steer, source_layers
from workers.engine import Request
from workers.lora import CONFIG, WEIGHTS, LoraRecipe

AnyRecipe = Recipe | LoraRecipe
CellEdit = Edit | Callable[[Sample], Edit] | None  # an edit, how to get it for a sample, or the baseline
RECORDED = "SELECT recipe FROM stored.points UNION SELECT recipe FROM stored.features"


def request_for(sample: Sample, edits: Iterable[CellEdit]) -> Request:
    return Request.for_sample(sample, [edit(sample) if callable(edit) else edit for edit in edits])


class ArtifactStore:
    def __init__(self, folder: Folder, connection: duckdb.DuckDBPyConnection) -> None:
        self.folder = folder
        self.recorded = {name for (name,) in connection.sql(RECORDED).fetchall()}
        self.rows = cache(self._rows)  # Cells that share an array send it to a worker once.

    def holds(self, recipe: AnyRecipe) -> bool:
        if isinstance(recipe, LoraRecipe):
            return (self.folder.adapter(recipe.folder_name) / WEIGHTS).exists()
        if isinstance(recipe, Projection):
            return recipe.file_name in self.recorded
        has_rows = recipe.file_name in self.recorded or not isinstance(recipe, SaeRecipe)
        return has_rows and self.folder.vector(recipe.file_name).exists()

    def note_rows(self, recipe: Recipe) -> None:
        """Note that the rows of a projection, or of an SAE layer's features, have been written."""
        self.recorded.add(recipe.file_name)

    def keep_vector(self, recipe: Recipe, directions: Floats) -> None:
        path = self.folder.vector(recipe.file_name)
        if not path.exists():  # Stored answers may rest on the first file.
            commit(path, recipe.encode(directions))

    def keep_adapter(self, recipe: LoraRecipe, files: dict[str, Any]) -> None:
        for name in (CONFIG, WEIGHTS):  # The weights mark it as whole.
            commit(self.folder.adapter(recipe.folder_name) / name, files[name])

    def keep_relative_vectors(self, steerings: Sequence[Steering]) -> None:
        """Scale the vectors whose alphas are relative to the model's residual norms."""
        for name, steering in {each.file_name: each for each in steerings if each.norms}.items():
            path = self.folder.vector(name)
            if not path.exists():
                parts = [recipe.file_name for recipe in steering.recipes]
                directions, norms = map(self.directions, parts)
                commit(path, to_safetensors(rescaled(directions, norms), {"made of": parts}))

    def directions(self, file_name: str) -> Floats:
        return from_safetensors(self.folder.vector(file_name).read_bytes())

    def _rows(self, file_name: str, *layers: int) -> Floats:
        return self.directions(file_name)[list(layers)]

    def _steer(self, steering: Steering, depth: int) -> Steer:
        sources = source_layers(steering.layer, steering.span, depth)
        directions = self.rows(steering.file_name, *sources.values())
        return Steer(directions, min(sources), steering.alpha, steering.target, steering.operation, steering.keep_norm)

    def edit(self, cell: Cell) -> CellEdit:
        match cell.change:
            case Steering() as steering:
                return self._steer(steering, cell.setup.checkpoint.depth)
            case Finetuning(recipe=lora):
                return lora.adapter((self.folder.adapter(lora.folder_name) / WEIGHTS).read_bytes())
            case Prompting() | Borrowing():
                return cell.change.edit
            case ImageKnockout(layer=layer):
                return Knockout(layer)
        return None

    def without_empty_vectors(self, stage: Stage) -> Stage:
        """Leave out the layers at which no SAE feature was kept."""
        saes = [recipe for recipe in stage.recipes if isinstance(recipe, SaeRecipe) and self.holds(recipe)]
        empty = {sae.key for sae in saes if not self.rows(sae.file_name, sae.site.layer).any()}
        if not empty:
            return stage
        groups = [[cell for cell in group if empty.isdisjoint(r.key for r in cell.recipes)] for group in stage.groups]
        return replace(stage, groups=[group for group in groups if group])
