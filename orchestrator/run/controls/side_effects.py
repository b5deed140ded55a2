"""Have each cell's side effect measured once, and store it."""

from collections.abc import Sequence
from itertools import batched

import duckdb

from orchestrator.run import cost
from orchestrator.run.artifacts import ArtifactStore
from orchestrator.run.controls.tasks import SharedTasks
from orchestrator.run.work import Task
from orchestrator.studies import Steps
from orchestrator.studies.cells import Cell, Finetuning, Steering
from orchestrator.studies.stage import Stage
from steering.datasets import neutral
from warehouse.writer import Writer

CELLS_IN_A_TASK = 32
SIDE_EFFECTS = f"SELECT cell, divergence FROM stored.side_effects WHERE prompts = {neutral.VERSION}"


def side_effects_in(connection: duckdb.DuckDBPyConnection) -> dict[int, float]:
    """By cell key."""
    return dict(connection.sql(SIDE_EFFECTS).fetchall())


def has_side_effect(cell: Cell) -> bool:
    """Whether it can be measured. Prompts and borrowed vectors belong to their samples, and vLLM gives no logits."""
    return isinstance(cell.change, Steering | Finetuning) and cell.setup.engine != "vllm"


def is_allowed(cell: Cell, stage: Stage, side_effects: dict[int, float]) -> bool:
    return stage.max_side_effect is None or side_effects.get(cell.key, 0) <= stage.max_side_effect


class SideEffects:
    def __init__(self, writer: Writer, store: ArtifactStore, tasks: SharedTasks) -> None:
        self.writer = writer
        self.store = store
        self.tasks = tasks
        with writer.read() as connection:
            self.known = side_effects_in(connection)

    def measure(self, stage: Stage, priority: float) -> Steps[str | None]:
        """Return why some could not be measured, if so."""
        cells = {cell.key: cell for cell in stage.cells if has_side_effect(cell) and cell.key not in self.known}
        new = [cell for key, cell in cells.items() if key not in self.tasks.under_way]
        for some in batched(new, CELLS_IN_A_TASK):
            self._start(stage, some, priority)
        return (yield from self.tasks.wait_for(cells))

    def _start(self, stage: Stage, cells: Sequence[Cell], priority: float) -> None:
        setup = stage.subject.setup
        keys = [cell.key for cell in cells]
        task = Task(
            needs=self.tasks.needs.to_answer(setup),
            priority=priority,
            about=f"Measuring side effects on {stage.subject.name}",
            seconds=cost.side_effects(setup, len(cells)),
            method="side_effects",
            arguments=lambda: (setup, [self.store.edit(cell) for cell in cells]),
        )

        def keep(divergences: list[float]) -> None:
            self.known.update(zip(keys, divergences, strict=True))
            prompts = [neutral.VERSION] * len(keys)
            self.writer.add("side_effects", {"cell": keys, "prompts": prompts, "divergence": divergences})

        self.tasks.start(task, keys, keep)
