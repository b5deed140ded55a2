"""A job's entry for a dataset, turned into samples and their splits."""

from collections import Counter
from dataclasses import dataclass, replace
from math import ceil
from typing import TYPE_CHECKING

from orchestrator.job.file import JobFile
from orchestrator.job.schema import DatasetSpec
from steering.datasets import Item, NotFetched, Settings
from steering.datasets.pictures import Picture
from steering.datasets.rows import as_text
from steering.datasets.samples import Sample, Task
from steering.errors import InputError, unknown
from steering.framing import Framing
from steering.identity import key
from steering.metrics import Judging, Rubric, load_metric
from steering.plugins import is_plugin
from steering.registry import BENCHMARKS, SOURCES

if TYPE_CHECKING:
    from orchestrator.job.resolved import ResolvedJob

HELD_OUT_ONE_IN = 5
TYPICAL_QUESTION = "?" * 120
STAND_IN_ANSWERS = ("yes", "no")  # in turn
# The keys that only some sources take
ROW_KEYS = {"columns", "seed", "test_share"}
OWN_KEYS = {"file": {"file", *ROW_KEYS}, "hub": {"repo", "revision", "files", "size", *ROW_KEYS}}
BENCHMARK_KEYS = {"repo", "revision"}
SCENE_KEYS = {"size", "seed", "test_share", "question"}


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
        validation = self.split("validation")
        if validation:
            return train, validation
        train.sort(key=lambda sample: key("hold out", [p.digest for p in sample.pictures] or sample.id))
        held = ceil(len(train) / HELD_OUT_ONE_IN)
        return train[held:], [replace(sample, split="validation") for sample in train[:held]]

    def check_column(self, name: str | None) -> None:
        """Make sure that results can be broken down by this column."""
        known = {column for sample in self.samples for column, _ in sample.columns}
        if name and name not in known and not self.unfetched:
            raise InputError(f"among the other columns of {self.name}, {unknown('column', name, known)}")

    @property
    def shared_images(self) -> int:
        """How many test images also appear in a split on which cells are chosen."""
        tested = {picture for sample in self.split("test") for picture in sample.pictures}
        tuned = {picture for sample in self.samples if sample.split != "test" for picture in sample.pictures}
        return len(tested & tuned)


def read_dataset(job: "ResolvedJob", name: str) -> Dataset | None:
    file = job.file
    spec = job.spec.datasets[name]
    if spec.concept not in job.concept_names:
        file.complain(("datasets", name, "concept"), unknown("concept", spec.concept, job.concept_names))
    _check_keys(file, name, spec)
    with file.at("datasets", name, "metric"):
        plugin = job.plugin(spec.metric) if is_plugin(spec.metric) else None
        metric = load_metric(spec.metric, plugin)
        judging = _judging(job, name)
        if spec.question and metric.fewest_golds:
            raise InputError(f"with a 'question' of your own there are no gold answers, which '{spec.metric}' needs")
        try:
            items = _items(job, name, needs_answers=metric.fewest_golds > 0)
        except NotFetched as unfetched:
            if unfetched.refusal:
                with file.at("datasets", name):
                    raise unfetched.refusal from None
            return Dataset(name, spec, _stand_ins(spec, unfetched), unfetched)
        if not items:
            return None
        task = Task(
            metric=spec.metric,
            instruction=spec.instruction.strip(),
            list_choices=spec.list_choices,
            max_new_tokens=spec.max_new_tokens,
            strict=(spec.parse or job.spec.parse) == "strict",
            framing=Framing(spec.chat, spec.system.strip(), spec.prefill.strip()),
            plugin=plugin,
            instruction_after=spec.instruction_after.strip(),
            judging=judging,
        )
        dataset = Dataset(name, spec, task.pose(items))
        with file.at("datasets", name, "by"):
            dataset.check_column(spec.by)
        shared = dataset.shared_images
        if shared:
            file.notes.append(f"{name}: {shared:,} test image(s) also appear in train or validation.")
        return dataset
    return None


def _check_keys(file: JobFile, name: str, spec: DatasetSpec) -> None:
    own = BENCHMARK_KEYS if spec.source in BENCHMARKS else OWN_KEYS.get(spec.source, SCENE_KEYS)
    of_other_sources = SCENE_KEYS.union(*OWN_KEYS.values()) - own
    for stray in sorted(spec.model_fields_set & of_other_sources):
        file.complain(("datasets", name, stray), f"'{stray}' does not apply to the source '{spec.source}'")


def _judging(job: "ResolvedJob", name: str) -> Judging | None:
    spec = job.spec.datasets[name]
    judge = job.spec.judge
    if spec.metric != "judge":
        if spec.rubric:
            job.file.complain(("datasets", name, "rubric"), "only the metric 'judge' takes a rubric")
        return None
    if not spec.rubric.strip():
        raise InputError("the metric 'judge' needs a 'rubric', which says what a good reply is")
    if not judge:
        raise InputError("the metric 'judge' needs an LLM; add 'judge: {model: ...}' to the job")
    job.check_judge()
    return Judging(judge.model, spec.rubric.strip())


def _items(job: "ResolvedJob", name: str, needs_answers: bool) -> list[Item]:
    spec = job.spec.datasets[name]
    settings = Settings(
        file=job.file.beside(spec.file) if spec.file else None,
        size=spec.size,
        seed=job.spec.seed if spec.seed is None else spec.seed,
        repo=spec.repo,
        revision=spec.revision,
        folder=job.file.path.parent,
        limit=job.limit,
        fetch=job.fetch,
        columns=spec.columns,
        files=spec.files,
        test_share=spec.test_share,
        needs_answers=needs_answers,
        kept=(spec.by,) if spec.by else (),
    )
    shared_choices = tuple(map(as_text, spec.choices or ()))
    key_at_fault = {"file": "file", "hub": "repo"}.get(spec.source, "source")
    with job.file.at("datasets", name, key_at_fault):
        items = SOURCES.load(spec.source)(settings)
        if spec.question:
            items = _asking(spec.question.strip(), items)
        items = _first(job.limit, items)
        return [item if item.choices else replace(item, choices=shared_choices) for item in items]
    return []


def _asking(question: str, items: list[Item]) -> list[Item]:
    """Ask one question about each picture, in place of its own."""
    asked: dict[object, Item] = {}
    for item in items:
        asked.setdefault(item.pictures, replace(item, question=question, answers=(), choices=()))
    return list(asked.values())


def _first(limit: int | None, items: list[Item]) -> list[Item]:
    seen: Counter[str] = Counter()
    kept = []
    for item in items:
        seen[item.split] += 1
        if not limit or seen[item.split] <= limit:
            kept.append(item)
    return kept


def _stand_ins(spec: DatasetSpec, unfetched: NotFetched) -> list[Sample]:
    samples = []
    for split, size in unfetched.sizes.items():
        for number in range(size):
            pictures = (Picture(f"{spec.source} {split} {number}", b""),) if unfetched.has_images else ()
            question = f"{number} {TYPICAL_QUESTION}"
            rubric = Rubric("exact", (STAND_IN_ANSWERS[number % 2],))
            samples.append(
                Sample(str(number), split, pictures, spec.instruction, question, spec.max_new_tokens, rubric)
            )
    return samples
