"""What a submit would have to run and download, and roughly how long that would take. No model runs."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import duckdb
import numpy as np

from orchestrator import cost
from orchestrator.cells import Cell, Finetuning
from orchestrator.downloads import Downloads
from orchestrator.plan import Plan
from orchestrator.progress import duration
from orchestrator.stage import Choice, Reading, Stage
from orchestrator.stock import Stock
from orchestrator.studies import Experiment, Relations
from orchestrator.sweep import Sweep
from steering.identity import key
from steering.methods.sae import SaeRecipe
from warehouse.display import Grid
from warehouse.folder import Folder

DEVICES = {"cpu": ("two CPU cores", "hours on 2 cores"), "cuda": ("one GPU", "GPU-hours")}
STAGE_HEADER = ("study", "model", "dataset", "split", "cells", "samples", "requested", "stored", "to run")
STAGES_SHOWN = 30


@dataclass
class Total:
    requested: int = 0
    stored: int = 0
    to_run: int = 0
    seconds: float = 0.0
    bounded: bool = False  # whether a search may need fewer pairs than counted

    def add(self, other: "Total") -> "Total":
        for name in ("requested", "stored", "to_run", "seconds"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.bounded |= other.bounded
        return self

    @property
    def counts(self) -> list[str]:
        return [f"{self.requested:,}", f"{self.stored:,}", "\u2264 " * self.bounded + f"{self.to_run:,}"]


@dataclass
class Forecast:
    """Stands in for the coordinator. Where a choice is still open, it goes on with the cell that leads."""

    connection: duckdb.DuckDBPyConnection
    stock: Stock
    rows: list[list[str]] = field(default_factory=list)
    totals: dict[str, Total] = field(default_factory=lambda: defaultdict(Total))  # by study
    counted: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))  # cells, by their samples
    outcomes: dict[Experiment, list[Choice]] = field(default_factory=dict)

    async def sweep(self, stage: Stage) -> list[Cell]:
        sweep = Sweep(stage := self.stock.viable(stage), None)
        sweep.recall(self.connection)
        board, counted = sweep.board, self.counted[key([sample.key for sample in stage.samples])]
        total = Total(board.taken.size, int(board.taken.sum()))
        board.taken[np.isin(sweep.cell_keys, list(counted))] = True  # An earlier study will have run these.
        counted.update(sweep.cell_keys.tolist())
        total.to_run = sweep.remaining
        total.bounded = bool(total.to_run) and stage.search == "exact"
        total.seconds = cost.answering(stage, total.to_run)
        for change in (cell.change for cell in stage.cells if stage.split != "test"):
            if isinstance(change, Finetuning) and not self.stock.holds(change.recipe):
                total.seconds += cost.training(change)
        self.totals[stage.study].add(total)
        self.rows.append([*stage.labels.values(), *(f"{size:,}" for size in board.taken.shape), *total.counts])
        return sweep.winners()

    async def read(self, readings: Sequence[Reading]) -> None:
        """Twenty short sentences cost next to nothing."""

    def select(self, stage: Stage, choices: Sequence[Choice]) -> None:
        """A forecast stores nothing."""

    def replies(self, stage: Stage, cell: Cell) -> None:
        """So there is nothing to analyse."""

    async def conclude(self, study: str, key: int, analyse: Callable[[], Relations]) -> None:
        """A forecast stores nothing."""

    async def outcome(self, experiment: Experiment) -> list[Choice]:
        return self.outcomes[experiment]


def forecast(plan: Plan, folder: Folder, connection: duckdb.DuckDBPyConnection) -> list[Grid | str]:
    """Return a table of the stages unless they are many, a table of the studies, and a sentence that sums them up."""
    tally = Forecast(connection, Stock(folder, connection))
    for experiment in plan.experiments:
        tally.outcomes[experiment] = asyncio.run(experiment.run(tally))
    downloads, whole, rows = Downloads(plan, tally.stock), Total(), []
    for study in plan.studies:
        whole.add(total := tally.totals[study])
        rows.append([study, *total.counts, f"{total.seconds / 3600:,.2f}", downloads.first_needed_by(study)])
    device, hours = DEVICES[plan.device]
    grids = [Grid(("study", "requested", "stored", "to run", hours, "download"), rows, f"{plan.name}: studies")]
    if 0 < len(tally.rows) <= STAGES_SHOWN:
        grids.insert(0, Grid(STAGE_HEADER, tally.rows, f"{plan.name}: answers, one for each cell and sample"))
    if not whole.to_run and not plan.missing and all(tally.stock.holds(each.recipe) for each in plan.readings):
        return [*grids, "Everything is stored."]
    count = f"At most {whole.to_run:,}" if whole.bounded else f"{whole.to_run:,}"
    effort = f"{count} answers to run: very roughly {duration(whole.seconds)} on {device}."
    unjudged = {r.recipe for r in plan.readings if isinstance(r.recipe, SaeRecipe) and not tally.stock.holds(r.recipe)}
    calls = sum(recipe.top * len(recipe.sentences) for recipe in unjudged if recipe.judge)
    judging = f" The judge gets at most {calls:,} questions." * bool(calls)
    return [*grids, effort + f" To download: {downloads}." * bool(downloads.sizes) + judging]
