"""Find out what replies of older formats lack for the controls. The replies themselves stay as they are."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched

import duckdb

from orchestrator.run import cost
from orchestrator.run.answers import IN_STAGE, register
from orchestrator.run.artifacts import ArtifactStore, request_for
from orchestrator.run.controls.tasks import SharedTasks
from orchestrator.run.work import Task
from orchestrator.studies import Steps
from orchestrator.studies.cells import Cell
from orchestrator.studies.stage import Stage
from steering.datasets.samples import Sample
from warehouse.writer import Writer
from workers.worker import Result

SAMPLES_IN_A_TASK = 16
# Formats before 5 did not say whether a reply was cut, and those before 4 kept no log-probabilities.
OLDER_REPLIES = f"""
    SELECT column_, row_, max(length(reply)), count(logprobs) > 0 FROM stored.replies {IN_STAGE}
    ANTI JOIN stored.supplements USING (cell, input)
    WHERE is_cut IS NULL GROUP BY ALL ORDER BY ALL
"""


def older_pairs(stage: Stage, connection: duckdb.DuckDBPyConnection) -> list[tuple[Sample, Cell, bool]]:
    """Return the pairs whose replies lack something that a control needs, each with whether it must run again."""
    is_test = stage.split == "test"
    register(stage if is_test else replace(stage, groups=()), connection)
    pairs = {}
    for column, row, characters, has_logprobs in connection.sql(OLDER_REPLIES).fetchall():
        sample = stage.samples[column]
        lacks_logprobs = row == 0 and bool(sample.answer_set.answers) and not has_logprobs
        may_be_cut = is_test and characters >= sample.max_new_tokens
        if is_test or lacks_logprobs:
            pairs[sample.key, row] = sample, stage.cells[row], lacks_logprobs or may_be_cut
    return list(pairs.values())


class Supplements:
    def __init__(self, writer: Writer, store: ArtifactStore, tasks: SharedTasks) -> None:
        self.writer = writer
        self.store = store
        self.tasks = tasks

    def complete(self, stage: Stage, priority: float) -> Steps[str | None]:
        """Return why some replies could not be completed, if so."""
        with self.writer.read() as connection:
            pairs = older_pairs(stage, connection)
        wanted: dict[Sample, list[Cell]] = {}
        for sample, cell, must_run in pairs:
            if not must_run:
                self.writer.add_rows("supplements", [{"cell": cell.key, "input": sample.key, "is_cut": False}])
            elif (cell.key, sample.key) not in self.tasks.under_way:
                wanted.setdefault(sample, []).append(cell)
        for visits in batched(wanted.items(), SAMPLES_IN_A_TASK):
            self._start(stage, visits, priority)
        awaited = {(cell.key, sample.key) for sample, cell, must_run in pairs if must_run}
        return (yield from self.tasks.wait_for(awaited))

    def _start(self, stage: Stage, visits: Sequence[tuple[Sample, list[Cell]]], priority: float) -> None:
        setup = stage.subject.setup
        keys = [(cell.key, sample.key) for sample, cells in visits for cell in cells]
        task = Task(
            needs=self.tasks.needs.to_answer(setup),
            priority=priority,
            about=f"Completing the older replies of {stage}",
            seconds=cost.answering(stage, len(keys)),
            method="answer",
            arguments=lambda: (setup, [request_for(sample, map(self.store.edit, cells)) for sample, cells in visits]),
        )

        def keep(result: Result) -> None:
            replies = zip(keys, result.replies.to_pylist(), strict=True)
            rows = [reply | {"cell": cell, "input": input} for (cell, input), reply in replies if not reply["error"]]
            self.writer.add_rows("supplements", rows)

        self.tasks.start(task, keys, keep)
