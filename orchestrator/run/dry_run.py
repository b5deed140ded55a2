"""Count what a submit would have to run and download, and estimate how long that would take. No model runs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import duckdb
import numpy as np

from orchestrator.run import cost
from orchestrator.run.answers import StoredStage
from orchestrator.run.artifacts import ArtifactStore
from orchestrator.run.controls.side_effects import has_side_effect, is_allowed, side_effects_in
from orchestrator.run.controls.supplements import older_pairs
from orchestrator.run.downloads import Downloads
from orchestrator.run.preflight import unjudged
from orchestrator.search import SEARCHES
from orchestrator.search.board import Totals, loss_of
from orchestrator.studies import Experiment, Relations, Steps
from orchestrator.studies.cells import Cell, Finetuning
from orchestrator.studies.plan import Plan
from orchestrator.studies.stage import Choice, Reading, Stage
from steering.identity import key
from warehouse.display import Grid, duration
from warehouse.folder import Folder

DEVICES = {"cpu": "two CPU cores", "cuda": "one GPU"}
HOURS = {"cpu": "hours on 2 cores", "cuda": "GPU-hours"}
STAGE_HEADER = ("study", "model", "dataset", "split", "cells", "samples", "requested", "stored", "to run")
STAGES_SHOWN = 30


@dataclass
class Count:
    requested: int = 0
    stored: int = 0
    to_run: int = 0  # at most
    expected: int = 0  # of those, since a search leaves some out
    answering_seconds: float = 0.0
    training_seconds: float = 0.0

    @property
    def seconds(self) -> float:
        return self.answering_seconds + self.training_seconds

    def add(self, other: "Count") -> None:
        self.requested += other.requested
        self.stored += other.stored
        self.to_run += other.to_run
        self.expected += other.expected
        self.answering_seconds += other.answering_seconds
        self.training_seconds += other.training_seconds

    @property
    def figures(self) -> list[str]:
        to_run = f"\u2264 {self.to_run:,}" if self.expected < self.to_run else f"{self.to_run:,}"
        return [f"{self.requested:,}", f"{self.stored:,}", to_run]


class DryRun:
    """A `Runner` that only counts, and never waits. Where a choice is still open, it goes on with the leader."""

    def __init__(self, plan: Plan, connection: duckdb.DuckDBPyConnection, store: ArtifactStore) -> None:
        self.connection = connection
        self.store = store
        self.stages: list[tuple[Stage, Count]] = []
        self.counted: dict[tuple[int, str], set[int]] = defaultdict(set)  # cells, by their samples' key and search
        self.side_effects = side_effects_in(connection)
        self.lacks_controls = False
        self.outcomes: dict[Experiment, list[Choice]] = {}
        for experiment in plan.experiments:
            for _ in self._run(experiment):
                pass

    def _run(self, experiment: Experiment) -> Steps[None]:
        self.outcomes[experiment] = yield from experiment.run(self)

    def sweep(self, stage: Stage) -> Steps[list[Cell]]:
        yield from ()
        stage = self.store.without_empty_vectors(stage)
        if stage.max_side_effect is not None:
            self._look_for_side_effects(stage)
            groups = [[cell for cell in group if is_allowed(cell, stage, self.side_effects)] for group in stage.groups]
            stage = replace(stage, groups=[group for group in groups if group])
        stored = StoredStage(stage, self.connection)
        totals, retries = self._totals(stored)
        search = SEARCHES.load(stage.search)
        count = Count(requested=len(stage.cells) * len(stage.samples), stored=int(totals.known.sum()))
        self.stages.append((stage, count))
        count.training_seconds = self._training_seconds(stage)

        if count.stored and stage.search != "full":  # Only the search itself can tell whether it is over.
            sweep = stored.tuning_sweep()
            if not sweep.claim():
                return [cell for cell in sweep.winners() if cell]

        samples = key([sample.key for sample in stage.samples])
        run_earlier = np.isin(stage.cell_keys, [*self.counted[samples, "full"], *self.counted[samples, stage.search]])
        self.counted[samples, stage.search].update(stage.cell_keys.tolist())
        count.to_run = _pairs_left(search.remaining, totals, retries, run_earlier)
        count.expected = _pairs_left(search.expected, totals, retries, run_earlier)
        count.answering_seconds = cost.answering(stage, count.expected)
        return [stage.cells[totals.leader(group)] for group in totals.groups]

    def test(self, stage: Stage, tuning: Stage | None) -> Steps[list[Cell]]:
        self._look_for_side_effects(stage)
        for each in filter(None, (tuning, stage)):
            self.lacks_controls |= any(must_run for *_, must_run in older_pairs(each, self.connection))
        return (yield from self.sweep(stage))

    def _look_for_side_effects(self, stage: Stage) -> None:
        self.lacks_controls |= any(cell.key not in self.side_effects for cell in stage.cells if has_side_effect(cell))

    def _totals(self, stored: StoredStage) -> tuple[Totals, np.ndarray]:
        """Add up each cell's stored answers, and count its pairs that failed and will run again."""
        stage = stored.stage
        totals = Totals.empty(stage.group_sizes, len(stage.samples), stage.expects_margins)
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


def _pairs_left(count: Callable[[Totals], int], totals: Totals, retries: np.ndarray, run_earlier: np.ndarray) -> int:
    """Leave out the cells that an earlier stage of the job runs on the same samples."""
    taken = np.where(run_earlier, totals.samples, totals.taken + retries)
    return int(retries[~run_earlier].sum()) + count(replace(totals, taken=taken))


def dry_run(plan: Plan, folder: Folder, connection: duckdb.DuckDBPyConnection) -> list[Grid | str]:
    """Return tables of the stages, the studies and the models' memory, and a sentence that sums them up."""
    store = ArtifactStore(folder, connection)
    run = DryRun(plan, connection, store)
    stages = run.stages
    downloads = Downloads(plan, store)
    by_study: dict[str, Count] = {study: Count() for study in plan.studies}
    whole = Count()
    for stage, count in stages:
        by_study[stage.study].add(count)
        whole.add(count)

    judged = sum(count.to_run for stage, count in stages if stage.is_judged)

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
    return [*shown, _summary(plan, whole, judged, run, downloads)]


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


def _summary(plan: Plan, whole: Count, judged: int, run: DryRun, downloads: Downloads) -> str:
    store = run.store
    has_readings = all(store.holds(reading.recipe) for reading in plan.readings)
    if not whole.to_run and not plan.missing and has_readings:
        return (
            "Every answer is stored, but some controls are to run." if run.lacks_controls else "Everything is stored."
        )
    count = f"{whole.to_run:,} answers to run"
    if whole.expected < whole.to_run:
        count = f"At most {count}, and probably about {whole.expected:,}"
    sentences = [f"{count}: very roughly {duration(whole.seconds)} on {DEVICES[plan.device]}."]
    if downloads.sizes:
        sentences.append(f"To download: {downloads}.")
    questions = judged + sum(recipe.top * len(recipe.sentences) for recipe in unjudged(plan, store))
    if questions:
        sentences.append(f"The judge gets at most {questions:,} questions.")
    return " ".join(sentences)
