"""What a job has yet to download to this machine."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from orchestrator.plan import Plan
from orchestrator.stock import Stock
from steering.catalogue.models import OUTLINES
from steering.checkpoint import Checkpoint
from steering.errors import AccessError
from steering.hub import Repo, is_cached, list_repo, reaching
from steering.methods.imported import ImportedRecipe
from steering.methods.sae import SaeRecipe
from steering.saes import Site

Sizes = dict[object, float | None]  # bytes, where they are known


def _described(sizes: Sizes) -> str:
    known, unknown = sum(filter(None, sizes.values())), None in sizes.values()
    figure = f"{known / 1e9:,.1f} GB" if known >= 1e8 else f"{known / 1e6:.0f} MB"
    return (f"over {figure}" if known else "unknown") if unknown else figure if known else "-"


@dataclass
class Downloads:
    plan: Plan
    stock: Stock
    sizes: Sizes = field(default_factory=dict)

    def first_needed_by(self, study: str) -> str:
        new = {name: size for name, size in self._needed(study) if name not in self.sizes and size != 0}
        self.sizes |= new
        return _described(new)

    def __str__(self) -> str:
        return _described(self.sizes)

    def fetch(self, say: Callable[[str], None]) -> None:
        """Bring into the hub's cache every model, and the backbones and SAEs of vectors that are not stored."""
        wanted = [self._sources(study) for study in self.plan.studies]
        for model in dict.fromkeys(model for models, _ in wanted for model in models):
            say(f"Fetching {model.name}")
            model.fetch()
        for site in dict.fromkeys(site for _, sites in wanted for site in sites):
            say(f"Fetching {site.files[0]}")
            site.fetch()

    def _sources(self, study: str) -> tuple[set[Checkpoint], list[Site]]:
        stages = [stage for experiment in self.plan.studies[study] for stage in experiment.stages]
        recipes = {r.key: r for stage in stages for steering in stage.steerings for r in steering.recipes}
        recipes |= {r.recipe.key: r.recipe for experiment in self.plan.studies[study] for r in experiment.readings}
        lacking = [r for r in recipes.values() if not self.stock.holds(r) and not isinstance(r, ImportedRecipe)]
        models = {stage.subject.setup.checkpoint for stage in stages} | {r.backbone.checkpoint for r in lacking}
        return models, [recipe.site for recipe in lacking if isinstance(recipe, SaeRecipe)]

    def _needed(self, study: str) -> Iterator[tuple[object, float | None]]:
        models, sites = self._sources(study)
        for model in models:
            yield model.location, _weights(model)
        for site in sites:
            if isinstance(repo := site.source, Repo):
                for file in site.files:
                    yield (repo.id, file), 0 if is_cached(repo.id, repo.commit, file) else repo.sizes.get(file)
        stages = (stage for experiment in self.plan.studies[study] for stage in experiment.stages)
        for dataset in filter(None, (self.plan.unfetched.get(stage.dataset) for stage in stages)):
            yield dataset.name, dataset.unfetched.nbytes if dataset.unfetched else 0


def _weights(model: Checkpoint) -> float | None:
    repo = model.location
    if not isinstance(repo, str) or is_cached(repo, model.revision, "model.safetensors"):
        return 0
    if model.revision:
        with suppress(AccessError), reaching(repo, "go without its size"):
            files = list_repo(repo, "model", model.revision).sizes.items()
            weights = ((name, size) for name, size in files if name.endswith(".safetensors") and "/" not in name)
            sizes = [size for name, size in weights if not is_cached(repo, model.revision, name)]
            if None not in sizes:  # A mirror may not tell them.
                return sum(sizes)
    return OUTLINES[repo][1] if repo in OUTLINES else None
