"""Count what a submit would have to run and download, and estimate how long that would take. No model runs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import duckdb
import numpy as np

from orchestrator.run import cost
from orchestrator.run.answers import StoredStage
from orchestrator.run.artifacts import ArtifactStore
from orchestrator.run.downloads import Downloads
from orchestrator.run.preflight import unjudged
from orchestrator.run.progress import duration
from orchestrator.search import SEARCHES, Totals, loss_of
from orchestrator.studies import Experiment, Relations, Steps
from orchestrator.studies.cells import Cell, Finetuning
from orchestrator.studies.plan import Plan
from orchestrator.studies.stage import Choice, Reading, Stage
from steering.identity import key
from warehouse.display import Grid
from warehouse.folder import Folder

DEVICES = {"cpu": "two CPU cores", "cuda": "one GPU"}
HOURS = {"cpu": "hours on 2 cores", "cuda": "GPU-hours"}
STAGE_HEADER = ("study", "model", "dataset", "split", "cells", "samples", "requested", "stored", "to run")
STAGES_SHOWN = 30


@dataclass
class Count:
    requested: int = 0
    stored: int = 0
    to_run: int = 0
    seconds: float = 0.0
    is_bound: bool = False  # whether a search may need fewer pairs than counted

    def add(self, other: "Count") -> None:
        self.requested += other.requested
        self.stored += other.stored
        self.to_run += other.to_run
        self.seconds += other.seconds
        self.is_bound |= other.is_bound

    @property
    def figures(self) -> list[str]:
        to_run = f"\u2264 {self.to_run:,}" if self.is_bound else f"{self.to_run:,}"
        return [f"{self.requested:,}", f"{self.stored:,}", to_run]


class DryRun:
    """A `Runner` that only counts, and never waits. Where a choice is still open, it goes on with the leader."""

    def __init__(self, plan: Plan, connection: duckdb.DuckDBPyConnection, store: ArtifactStore) -> None:
        self.connection = connection
        self.store = store
        self.stages: list[tuple[Stage, Count]] = []
        self.counted: dict[int, set[int]] = defaultdict(set)  # cells, by the key of their samples
        self.outcomes: dict[Experiment, list[Choice]] = {}
        for experiment in plan.experiments:
            for _ in self._run(experiment):
                pass

    def _run(self, experiment: Experiment) -> Steps[None]:
        self.outcomes[experiment] = yield from experiment.run(self)

    def sweep(self, stage: Stage) -> Steps[list[Cell]]:
        yield from ()
        stage = self.store.without_empty_vectors(stage)
        totals, retries = self._stored(stage)
        count = Count(requested=len(stage.cells) * len(stage.samples), stored=int(totals.known.sum()))

        counted = self.counted[key([sample.key for sample in stage.samples])]
        run_earlier = np.isin(stage.cell_keys, list(counted))
        counted.update(stage.cell_keys.tolist())
        totals.taken[:] += retries
        totals.taken[run_earlier] = totals.samples
        count.to_run = int(retries[~run_earlier].sum()) + SEARCHES.load(stage.search).remaining(totals)
        count.is_bound = count.to_run > 0 and stage.search == "exact"
        count.seconds = cost.answering(stage, count.to_run) + self._training_seconds(stage)
        self.stages.append((stage, count))
        return [stage.cells[totals.leader(group)] for group in totals.groups]

    def _stored(self, stage: Stage) -> tuple[Totals, np.ndarray]:
        """Add up each cell's stored answers, and count its pairs that failed and will run again."""
        stored = StoredStage(stage, self.connection)
        totals = Totals.empty(stage.group_sizes, len(stage.samples))
        if stage.split == "test":
            sweep = stored.paired_sweep()
            for input, columns in stage.columns.items():
                totals.known[np.isin(stage.cell_keys, list(sweep.fullest(input)))] += len(columns)
            totals.taken[:] = totals.known
            return totals, np.zeros_like(totals.known)
        for rows, _, shares in stored.scores():
            totals.add(rows, loss_of(shares))
        failed_rows, _ = stored.failures()
        return totals, np.bincount(failed_rows, minlength=len(stage.cells))

    def _training_seconds(self, stage: Stage) -> float:
        changes = [cell.change for cell in stage.cells if stage.split != "test"]
        adapters = [change for change in changes if isinstance(change, Finetuning)]
        return sum(cost.training(change) for change in adapters if not self.store.holds(change.recipe))

    def read(self, readings: Sequence[Reading]) -> Steps[None]:
        """Twenty short sentences cost next to nothing."""
        yield from ()

    def select(self, stage: Stage, choices: Sequence[Choice]) -> None:
        """A dry run stores nothing."""

    def replies(self, stage: Stage, cell: Cell) -> None:
        """A dry run has no replies, and so nothing to analyse."""

    def conclude(self, study: str, key: int, analyse: Callable[[], Relations]) -> Steps[None]:
        yield from ()

    def outcome(self, experiment: Experiment) -> Steps[list[Choice]]:
        yield from ()
        return self.outcomes[experiment]


def dry_run(plan: Plan, folder: Folder, connection: duckdb.DuckDBPyConnection) -> list[Grid | str]:
    """Return tables of the stages, the studies and the models' memory, and a sentence that sums them up."""
    store = ArtifactStore(folder, connection)
    stages = DryRun(plan, connection, store).stages
    downloads = Downloads(plan, store)
    by_study: dict[str, Count] = {study: Count() for study in plan.studies}
    whole = Count()
    for stage, count in stages:
        by_study[stage.study].add(count)
        whole.add(count)

    shown: list[Grid | str] = []
    if 0 < len(stages) <= STAGES_SHOWN:
        shown.append(_stage_table(plan, stages))
    rows = [
        [study, *count.figures, f"{count.seconds / 3600:,.2f}", downloads.first_needed_by(study)]
        for study, count in by_study.items()
    ]
    header = ("study", "requested", "stored", "to run", HOURS[plan.device], "download")
    shown.append(Grid(header, rows, f"{plan.name}: studies"))
    shown.append(_memory_table(plan))
    return [*shown, _summary(plan, whole, store, downloads)]


def _stage_table(plan: Plan, stages: Sequence[tuple[Stage, Count]]) -> Grid:
    rows = [
        [*stage.labels.values(), f"{len(stage.cells):,}", f"{len(stage.samples):,}", *count.figures]
        for stage, count in stages
    ]
    return Grid(STAGE_HEADER, rows, f"{plan.name}: answers, one for each cell and sample")


def _memory_table(plan: Plan) -> Grid:
    rows = []
    for load in plan.loads:
        parameters = f"{load.checkpoint.parameters / 1e9:.2f}"
        weights = f"{load.checkpoint.weight_bytes(load.dtype) / 1e9:.1f}"
        rows.append([load.checkpoint.name, load.role, load.dtype, parameters, weights, f"{load.gpu_bytes / 1e9:.1f}"])
    header = ("model", "used", "dtype", "billion parameters", "GB of weights", "GB free on a GPU")
    return Grid(header, rows, f"{plan.name}: memory, for one model at a time on each worker")


def _summary(plan: Plan, whole: Count, store: ArtifactStore, downloads: Downloads) -> str:
    has_readings = all(store.holds(reading.recipe) for reading in plan.readings)
    if not whole.to_run and not plan.missing and has_readings:
        return "Everything is stored."
    count = f"At most {whole.to_run:,}" if whole.is_bound else f"{whole.to_run:,}"
    sentences = [f"{count} answers to run: very roughly {duration(whole.seconds)} on {DEVICES[plan.device]}."]
    if downloads.sizes:
        sentences.append(f"To download: {downloads}.")
    questions = sum(recipe.top * len(recipe.sentences) for recipe in unjudged(plan, store))
    if questions:
        sentences.append(f"The judge gets at most {questions:,} questions.")
    return " ".join(sentences)
