"""The vectors that a run needs: read from the warehouse, or extracted once and kept there."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from orchestrator.stage import Cell, Stage
from steering.methods import Floats
from steering.vectors import Recipe, from_safetensors, to_safetensors
from warehouse.folder import Folder, commit
from workers.engine import Steer

Extract = Callable[[Sequence[Recipe]], Awaitable[list[Floats]]]


class VectorStore:
    def __init__(self, folder: Folder, stages: Sequence[Stage], extract: Extract) -> None:
        self.folder, self.extract = folder, extract
        self.planned = {c.steering.recipe.key: c.steering.recipe for s in stages for c in s.cells if c.steering}
        self.directions: dict[int, list[Floats]] = {}  # by recipe key, then by layer
        self.extracting = asyncio.Lock()

    async def steers(self, cells: Sequence[Cell]) -> list[Steer | None]:
        return [await self._steer(cell) for cell in cells]

    async def _steer(self, cell: Cell) -> Steer | None:
        if not (s := cell.steering):
            return None
        if s.recipe.key not in self.directions:
            path = self.folder.vector(s.recipe.file_name)
            async with self.extracting:
                if not path.exists():
                    await self._extract_all_like(s.recipe)
            self.directions[s.recipe.key] = list(from_safetensors(path.read_bytes()))
        return Steer(self.directions[s.recipe.key][s.layer], s.layer, s.alpha, s.target)

    async def _extract_all_like(self, recipe: Recipe) -> None:
        """A backbone is loaded once, for every vector that the job lacks from it."""
        alike = (r for r in self.planned.values() if r.backbone == recipe.backbone)
        missing = [r for r in alike if not self.folder.vector(r.file_name).exists()]
        for made, directions in zip(missing, await self.extract(missing), strict=True):
            commit(self.folder.vector(made.file_name), to_safetensors(made, directions))
