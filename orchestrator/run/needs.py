"""What a worker needs in order to answer, to train or to extract."""

from collections.abc import Iterable

from orchestrator.run import cost
from orchestrator.run.work import Needs
from steering.hub import HubFiles
from steering.vectors.recipe import Recipe
from workers.engine import Setup


class NeedsFinder:
    def __init__(self, is_local: bool) -> None:
        """`is_local` says whether the workers share this machine's cache, so that what it holds needs no download."""
        self.is_local = is_local
        self.lacking: dict[HubFiles, bool] = {}

    def to_answer(self, setup: Setup) -> Needs:
        model = setup.checkpoint
        seconds = cost.loading(model, setup.engine)
        return Needs(setup.key, model.name, setup.gpu_bytes, seconds, self._downloads([model.hub_files]))

    def to_train(self, setup: Setup) -> Needs:
        model = setup.checkpoint
        downloads = self._downloads([model.hub_files])
        return Needs(("train", setup.key), model.name, setup.gpu_bytes, cost.loading(model), downloads)

    def to_extract(self, recipe: Recipe) -> Needs:
        model = recipe.backbone.checkpoint
        memory = model.gpu_bytes(recipe.backbone.dtype)
        downloads = self._downloads(recipe.downloads)
        return Needs(recipe.backbone, model.name, memory, cost.loading(model), downloads, on_one_node=True)

    def _downloads(self, sources: Iterable[HubFiles | None]) -> tuple[HubFiles, ...]:
        return tuple(files for files in sources if files and self.is_lacking(files))

    def is_lacking(self, files: HubFiles) -> bool:
        if files not in self.lacking:
            self.lacking[files] = not self.is_local or bool(files.uncached())
        return self.lacking[files]
