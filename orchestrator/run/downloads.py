"""What a job has yet to download to this machine."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from orchestrator.run.artifacts import ArtifactStore
from orchestrator.studies.plan import Plan
from orchestrator.studies.stage import Stage
from steering.errors import AccessError
from steering.hub import HubFiles, list_repo, reaching
from steering.models.checkpoint import Checkpoint
from steering.vectors.recipe import Recipe

Sizes = dict[object, float | None]  # bytes, where they are known


def _described(sizes: Sizes) -> str:
    known = sum(size for size in sizes.values() if size)
    figure = f"{known / 1e9:,.1f} GB" if known >= 1e8 else f"{known / 1e6:.0f} MB"
    if None in sizes.values():
        return f"over {figure}" if known else "unknown"
    return figure if known else "-"


class Downloads:
    def __init__(self, plan: Plan, store: ArtifactStore) -> None:
        self.plan = plan
        self.store = store
        self.sizes: Sizes = {}

    def first_needed_by(self, study: str) -> str:
        new = {name: size for name, size in self._needed(study) if name not in self.sizes and size != 0}
        self.sizes |= new
        return _described(new)

    def __str__(self) -> str:
        return _described(self.sizes)

    def fetch(self, say: Callable[[str], None]) -> None:
        """Bring into the hub's cache every model, and the backbones and SAEs of vectors that are not stored."""
        for model in dict.fromkeys(model for study in self.plan.studies for model in self._models(study)):
            say(f"Fetching {model.name}")
            model.fetch()
        for files in dict.fromkeys(files for study in self.plan.studies for files in self._files(study)):
            for name in files.uncached():
                say(f"Fetching {name}")
                files.download(name)

    def _stages(self, study: str) -> list[Stage]:
        return [stage for experiment in self.plan.studies[study] for stage in experiment.stages]

    def _lacking(self, study: str) -> list[Recipe]:
        recipes = [recipe for experiment in self.plan.studies[study] for recipe in experiment.vector_recipes]
        return [recipe for recipe in recipes if recipe.reads_backbone and not self.store.holds(recipe)]

    def _models(self, study: str) -> list[Checkpoint]:
        models = [stage.subject.setup.checkpoint for stage in self._stages(study)]
        backbones = [recipe.backbone.checkpoint for recipe in self._lacking(study)]
        return list(dict.fromkeys(models + backbones))

    def _files(self, study: str) -> list[HubFiles]:
        weights = [model.hub_files for model in self._models(study)]
        for_vectors = [files for recipe in self._lacking(study) for files in recipe.downloads]
        return list(dict.fromkeys(filter(None, [*weights, *for_vectors])))

    def _needed(self, study: str) -> Iterator[tuple[object, float | None]]:
        models = {model.hub_files: model for model in self._models(study)}
        for files in self._files(study):
            size = _bytes_to_download(files)
            if size is None and files in models:
                size = models[files].weight_bytes("bfloat16")
            yield files, size
        for stage in self._stages(study):
            dataset = self.plan.unfetched.get(stage.dataset)
            if dataset and dataset.unfetched:
                yield dataset.name, dataset.unfetched.nbytes


def _bytes_to_download(files: HubFiles) -> float | None:
    names = files.uncached()
    if not names:
        return 0
    if files.commit:
        with suppress(AccessError), reaching(files.repo, "go without its size"):
            listed = list_repo(files.repo, "model", files.commit).sizes
            sizes = [listed.get(name) for name in names]
            if None not in sizes:  # A mirror may not tell them.
                return sum(filter(None, sizes))
    return None
