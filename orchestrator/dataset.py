"""A job's entry for a dataset, turned into samples and their splits."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

from orchestrator.job import JobFile
from orchestrator.schema import DatasetSpec, JobSpec
from steering.datasets import Item, NotFetched, Settings
from steering.errors import unknown
from steering.identity import key
from steering.metrics import Rubric, load_metric
from steering.pictures import Picture
from steering.plugins import Plugin, is_plugin
from steering.registry import BENCHMARKS, SOURCES
from steering.rows import as_text
from steering.samples import Sample, Task

HELD_OUT_ONE_IN = 5
TYPICAL_QUESTION = "?" * 120
OWN_KEYS = {"file": {"file", "columns", "seed"}, "hub": {"repo", "revision", "files", "columns", "size", "seed"}}


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    spec: DatasetSpec
    samples: list[Sample]
    unfetched: NotFetched | None = None  # Its samples then only stand in for the real ones, to be counted.

    def split(self, name: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == name]

    def tuning(self) -> tuple[list[Sample], list[Sample]]:
        """Return samples to fit on and to validate on. Without a validation split, a fifth of train is held out."""
        train = self.split("train")
        if validation := self.split("validation"):
            return train, validation
        train.sort(key=lambda sample: key("hold out", [p.digest for p in sample.pictures] or sample.id))
        held = -(-len(train) // HELD_OUT_ONE_IN)
        return train[held:], [replace(sample, split="validation") for sample in train[:held]]


def read_dataset(
    file: JobFile, name: str, job: JobSpec, concepts: Collection[str], limit: int | None, fetch: bool
) -> Dataset | None:
    place, spec, items = ("datasets", name), job.datasets[name], []
    if spec.concept not in concepts:
        file.complain((*place, "concept"), unknown("concept", spec.concept, concepts))
    own = {"repo", "revision"} if spec.source in BENCHMARKS else OWN_KEYS.get(spec.source, {"size", "seed"})
    for stray in sorted(spec.model_fields_set & set().union(*OWN_KEYS.values()) - own):
        file.complain((*place, stray), f"'{stray}' does not apply to the source '{spec.source}'")
    with file.at(*place, "metric"):
        plugin = Plugin.find(spec.metric, file.path.parent) if is_plugin(spec.metric) else None
        load_metric(spec.metric, plugin)
        path, seed = file.beside(spec.file) if spec.file else None, job.seed if spec.seed is None else spec.seed
        origin = spec.repo, spec.revision, file.path.parent
        settings = Settings(path, spec.size, seed, *origin, limit, fetch, spec.columns, spec.files)
        try:
            with file.at(*place, {"file": "file", "hub": "repo"}.get(spec.source, "source")):
                items = _first(limit, SOURCES.load(spec.source)(settings))
        except NotFetched as unfetched:
            with file.at(*place):
                if unfetched.refusal:
                    raise unfetched.refusal from None
            return Dataset(name, spec, _stand_ins(spec, unfetched), unfetched)
        shared = tuple(map(as_text, spec.choices or ()))
        items = [replace(item, choices=item.choices or shared) for item in items]
        strict = (spec.parse or job.parse) == "strict"
        asked = spec.instruction.strip(), spec.list_choices, spec.max_new_tokens
        task = Task(spec.metric, *asked, strict, spec.chat, plugin)
        return Dataset(name, spec, task.pose(items)) if items else None
    return None


def _first(limit: int | None, items: list[Item]) -> list[Item]:
    seen: Counter[str] = Counter()
    kept = []
    for item in items:
        seen[item.split] += 1
        if not limit or seen[item.split] <= limit:
            kept.append(item)
    return kept


def _stand_ins(spec: DatasetSpec, unfetched: NotFetched) -> list[Sample]:
    asked = spec.instruction, TYPICAL_QUESTION, spec.max_new_tokens, Rubric("exact", ("",))
    return [
        Sample(str(n), split, (Picture(f"{spec.source} {split} {n}", b""),) * unfetched.has_images, *asked)
        for split, size in unfetched.sizes.items()
        for n in range(size)
    ]
