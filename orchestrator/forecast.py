"""What a submit would have to run, and roughly how long that would take. No model runs."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import duckdb

from orchestrator.plan import Plan
from orchestrator.progress import duration
from orchestrator.stage import Cell, Stage
from orchestrator.sweep import Sweep
from warehouse.display import Grid

# Useful FLOP/s of the fork engine: two recent CPU cores, and a guess at one recent GPU.
RATES = {("cpu", True): 250e9, ("cpu", False): 500e9, ("cuda", True): 30e12, ("cuda", False): 300e12}  # by "is float32"
VISION_IN_PASSES = 12  # Seeing an image costs about as much as this many passes of its tokens through the stack.
DEVICES = {"cpu": "two CPU cores", "cuda": "one GPU"}
HEADER = ("study", "model", "dataset", "split", "cells", "samples", "requested", "stored", "to run")


@dataclass
class Forecast:
    """Stands in for the coordinator. Where a choice is still open, it goes on with the cell that leads."""

    connection: duckdb.DuckDBPyConnection
    rows: list[list[str]] = field(default_factory=list)
    pairs: int = 0
    seconds: float = 0.0
    bounded: bool = False  # whether a search may need fewer pairs than counted

    async def sweep(self, stage: Stage) -> list[Cell]:
        sweep = Sweep(stage, None)
        sweep.recall(self.connection)
        board = sweep.board
        to_run = sweep.remaining
        bounded = bool(to_run) and stage.search == "exact"
        counts = [f"{count:,}" for count in (*board.taken.shape, board.taken.size, board.taken.sum())]
        self.rows.append([*stage.labels.values(), *counts, "\u2264 " * bounded + f"{to_run:,}"])
        self.pairs += to_run
        self.seconds += _seconds(stage, to_run)
        self.bounded |= bounded
        return sweep.winners()

    def select(self, stage: Stage, cells: Sequence[Cell]) -> None:
        """A forecast stores nothing."""


def forecast(plan: Plan, connection: duckdb.DuckDBPyConnection) -> tuple[Grid, str]:
    """Return a table of the stages, and a sentence that sums it up."""
    tally = Forecast(connection)
    for experiment in plan.experiments:
        asyncio.run(experiment.run(tally))
    grid = Grid(HEADER, tally.rows, f"{plan.name}: answers, one for each cell and sample")
    if not tally.pairs:
        return grid, "Everything is stored."
    count = f"At most {tally.pairs:,}" if tally.bounded else f"{tally.pairs:,}"
    return grid, f"{count} answers to run: very roughly {duration(tally.seconds)} on {DEVICES[plan.device]}."


def _seconds(stage: Stage, pairs: int) -> float:
    setup = stage.subject.setup
    model = setup.checkpoint
    image = fmean(len(s.pictures) for s in stage.samples) * model.family.image_tokens(model.config, setup.processor)
    tokens = image + fmean(len(sample.prompt) for sample in stage.samples) / 4 + 10
    shared = fmean(cell.steering.layer + 1 if cell.steering else 0 for cell in stage.cells) / model.depth
    vision = VISION_IN_PASSES * image / tokens
    passes = pairs * (1 + vision) if setup.engine == "reference" else pairs * (1 - shared)
    passes += min(pairs, len(stage.samples)) * (1 + vision)
    return passes * tokens * 2 * model.parameters / RATES[setup.device, setup.dtype == "float32"]
