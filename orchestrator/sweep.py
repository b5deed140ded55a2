"""A stage in progress: what is known of it, what to run next, and the rows that its answers make."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from orchestrator.cells import Cell
from orchestrator.search import BASELINE, SEARCHES, WORST, Board, Search, leader
from orchestrator.stage import Stage
from steering.metrics import Rubric
from warehouse.writer import Writer

Rows = NDArray[np.intp]  # of the board

SCORED = """
    SELECT row_, column_, score
    FROM stored.scores JOIN stage_cells USING (cell) JOIN stage_samples USING (input, rubric)
"""
REPLIED = "FROM stored.replies JOIN stage_cells USING (cell) JOIN stage_samples USING (input)"
FAILED = "SELECT row_, column_ FROM stored.unanswered JOIN stage_cells USING (cell) JOIN stage_samples USING (input)"

grade = lru_cache(maxsize=1 << 16)(Rubric.grade)


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


class Sweep:
    def __init__(self, stage: Stage, writer: Writer | None) -> None:
        """Without a writer, it only looks."""
        self.stage, self.writer = stage, writer
        self.search: Search = SEARCHES.load(stage.search)
        self.board = Board.empty([len(group) for group in stage.groups], len(stage.samples))
        self.best = stage.samples[0].rubric.metric.best
        self.cell_keys = np.array([cell.key for cell in stage.cells], np.int64)
        self.retry = np.zeros_like(self.board.taken)  # What failed before runs again, even if the search could skip it.
        # Samples that ask the same thing share one reply.
        self.columns: dict[int, list[int]] = defaultdict(list)
        for column, sample in enumerate(stage.samples):
            self.columns[sample.key].append(column)

    def recall(self, connection: duckdb.DuckDBPyConnection) -> None:
        """Fill the board with what is stored, and score any reply that lacks a score under today's rubric."""
        samples = self.stage.samples
        keys = {"input": [s.key for s in samples], "rubric": [s.rubric.key for s in samples]}
        connection.register("stage_cells", pa.table({"cell": self.cell_keys, "row_": np.arange(len(self.cell_keys))}))
        connection.register("stage_samples", pa.table({**keys, "column_": np.arange(len(samples))}))
        for batch in connection.sql(SCORED).to_arrow_reader():
            rows, columns, scores = (column.to_numpy() for column in batch.columns)
            self.board.record(rows, columns, scores / self.best)
        for batch in connection.sql(FAILED).to_arrow_reader():
            self.retry[*(column.to_numpy() for column in batch.columns)] = True
        margins = f"SELECT column_, margin {REPLIED} WHERE cell = ? AND margin IS NOT NULL"
        for column, margin in connection.execute(margins, [self.stage.cells[BASELINE].key]).fetchall():
            self.board.margin[column] = margin
        if connection.sql(f"SELECT count(*) {REPLIED}").fetchall() == [(self.board.taken.sum(),)]:
            return
        unscored = f"""
            SELECT column_, list(row_), list(reply) {REPLIED}
            ANTI JOIN stored.scores USING (cell, input, rubric) GROUP BY column_
        """
        for column, rows, replies in connection.sql(unscored).fetchall():
            if not self.board.taken[rows, column].all():  # Else a twin of this sample was scored just now.
                self._score(samples[column].key, samples[column].rubric, np.array(rows), replies)

    @property
    def remaining(self) -> int:
        """The most pairs that are yet to be claimed."""
        retries = self.retry & ~self.board.taken
        return int(retries.sum()) + self.search.remaining(replace(self.board, taken=self.board.taken | retries))

    def claim(self) -> dict[int, Rows]:
        """Take on what the search wants next: the rows to run, by input key."""
        want = self.search.wanted(self.board) | (self.retry & ~self.board.taken)
        claimed = {}
        for key, columns in self.columns.items():
            if len(rows := np.flatnonzero(want[:, columns].any(axis=1))):
                self.board.taken[rows[:, None], columns] = True
                claimed[key] = rows
        return claimed

    def record(self, key: int, rows: Rows, replies: pa.Table) -> int:
        """Take in one input's replies, and return how many failed."""
        assert self.writer
        columns = self.columns[key]
        if failures := replies["reply"].null_count:
            failed = replies["reply"].is_null().to_numpy()
            why = {"error": replies["error"].filter(failed), "failed_at": [now()] * failures}
            self.writer.add("failures", self._keys(key, rows[failed]) | why)
            self.board.loss[rows[failed, None], columns] = WORST  # A cell must not gain by failing.
            rows, replies = rows[~failed], replies.filter(~failed)
        if len(rows):
            said = {name: replies[name] for name in ("reply", "margin", "probabilities")}
            self.writer.add("replies", self._keys(key, rows) | said)
            if rows[0] == BASELINE and replies["margin"][0].is_valid:
                self.board.margin[columns] = replies["margin"][0].as_py()
            for rubric in {self.stage.samples[column].rubric for column in columns}:
                self._score(key, rubric, rows, replies["reply"].to_pylist())
        return int(failures)

    def _score(self, key: int, rubric: Rubric, rows: Rows, replies: Sequence[str]) -> None:
        grades = {reply: grade(rubric, reply) for reply in set(replies)}
        outcomes, scores = zip(*(grades[reply] for reply in replies), strict=True)
        for column in self.columns[key]:
            if self.stage.samples[column].rubric == rubric:
                self.board.record(rows, column, np.array(scores) / self.best)
        if self.writer:
            graded = {"rubric": np.full(len(rows), rubric.key), "outcome": outcomes, "score": scores}
            self.writer.add("scores", self._keys(key, rows) | graded)

    def _keys(self, key: int, rows: Rows) -> dict[str, object]:
        return {"cell": self.cell_keys[rows], "input": np.full(len(rows), key)}

    def winners(self) -> list[Cell]:
        return [self.stage.cells[self.search.winner(self.board, group)] for group in self.board.groups]

    def leading(self) -> str | None:
        """Describe the best cell so far."""
        standings = []
        for group in self.board.groups:
            row = leader(self.board, group)
            alone = slice(row, row + 1)
            if seen := int(self.board.known(alone).sum()):
                standings.append(((seen - self.board.loss_so_far(alone)[0] / WORST) / seen, seen, row))
        if not standings:
            return None
        share, seen, row = max(standings)
        return f"{self.stage.cells[row]} (scores {100 * share * self.best:.1f} on {seen} so far)"
