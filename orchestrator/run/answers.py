"""Score replies and store them, and recall what the warehouse holds of a stage."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from orchestrator.run.sweep import Answers, Cells, PairedSweep, Sweep, TuningSweep
from orchestrator.search.board import Indices
from orchestrator.studies.stage import Stage
from steering.metrics import Grade, Rubric, judge, likelihood
from steering.metrics.reply import is_broken
from warehouse.writer import Writer, now

IN_STAGE = "JOIN stage_cells USING (cell) JOIN stage_samples USING (input)"
REPLIED = f"FROM stored.replies {IN_STAGE}"
SCORED = """
    SELECT row_, column_, score FROM stored.scores JOIN stage_cells USING (cell)
    JOIN stage_samples USING (input, rubric)
"""
UNSCORED = f"""
    SELECT column_, runtime, list(row_), list(reply), list(if($with_logprobs, logprobs, NULL)) {REPLIED}
    ANTI JOIN (FROM stored.scores SEMI JOIN stage_samples USING (input)) USING (cell, input, rubric, runtime)
    GROUP BY ALL
"""
LOGPROBS = f"SELECT row_, column_, logprobs {REPLIED} WHERE logprobs IS NOT NULL"
LAST_CHOSEN = """
    SELECT row_ FROM stored.selections JOIN stage_cells USING (cell)
    WHERE (study, model, dataset) = (?, ?, ?)
    QUALIFY chosen_at = max(chosen_at) OVER ()
"""
FAILED = f"SELECT row_, column_ FROM stored.unanswered {IN_STAGE}"

Scores = tuple[Indices, Indices, NDArray[np.float64]]  # rows, columns, and shares of the best score there is

_assess = lru_cache(maxsize=1 << 16)(Rubric.assess)
_is_looping = lru_cache(maxsize=1 << 16)(is_broken)
Logprobs = Iterable[Any]  # for each reply, its answers' log-probabilities as a map


def _grades(rubric: Rubric, replies: Sequence[str], logprobs: Logprobs, judged: judge.Grades) -> list[Grade | None]:
    if rubric.metric.reads_logprobs:
        return [likelihood.assess(rubric, dict(of_reply)) for of_reply in logprobs]
    assess = partial(judge.assess, grades=judged) if rubric.judging else _assess
    grades = {reply: assess(rubric, reply) for reply in set(replies)}
    for reply, grade in grades.items():
        if grade and _is_looping(reply):
            grades[reply] = grade._replace(is_looping=True)
    return [grades[reply] for reply in replies]


def _keep(
    writer: Writer | None, input: int, runtime: str, rubric: Rubric, cells: Cells, grades: Sequence[Grade | None]
) -> NDArray[np.float64]:
    """Store the cells' grades on one input. Return them as shares of the best there is, or NaN where one is lacking."""
    is_graded = np.array([grade is not None for grade in grades], bool)
    scores = np.full(len(cells), np.nan)
    if is_graded.any():
        columns = dict(zip(Grade._fields, zip(*filter(None, grades), strict=True), strict=True))
        scores[is_graded] = columns["score"]
        if writer:
            graded = cells[is_graded]
            writer.add("scores", _keys(input, runtime, graded) | columns | {"rubric": np.full(len(graded), rubric.key)})
    return scores / rubric.metric.best


def store(
    writer: Writer,
    input: int,
    runtime: str,
    cells: Cells,
    replies: pa.Table,
    rubrics: set[Rubric],
    judged: judge.Grades | None = None,
) -> Answers:
    """Store what a worker said to one input, with a score under each rubric."""
    logprobs = replies["logprobs"].combine_chunks()
    has_reply = replies["reply"].is_valid().to_numpy()
    if not has_reply.all():
        failed = cells[~has_reply]
        errors = replies["error"].filter(~has_reply)
        keys = {"cell": failed, "input": np.full(len(failed), input)}
        writer.add("failures", keys | {"error": errors, "failed_at": [now()] * len(failed)})
        replies = replies.filter(has_reply)

    said = {name: replies[name] for name in ("reply", "logprobs", "probabilities", "is_cut")}
    writer.add("replies", _keys(input, runtime, cells[has_reply]) | said | {"margin": pa.nulls(len(replies))})
    texts = replies["reply"].to_pylist()
    shares = {}
    for rubric in rubrics:
        of_replies = replies["logprobs"].to_pylist() if rubric.metric.reads_logprobs else ()
        grades = _grades(rubric, texts, of_replies, judged or {})
        shares[rubric] = np.full(len(cells), np.nan)
        shares[rubric][has_reply] = _keep(writer, input, runtime, rubric, cells[has_reply], grades)
    return Answers(input, runtime, cells, shares, logprobs)


def _keys(input: int, runtime: str, cells: Cells) -> dict[str, object]:
    return {"cell": cells, "input": np.full(len(cells), input), "runtime": pa.repeat(runtime, len(cells))}


def register(stage: Stage, connection: duckdb.DuckDBPyConnection) -> None:
    """Give a connection the tables that `IN_STAGE` joins."""
    cells = {"cell": stage.cell_keys, "row_": np.arange(len(stage.cells))}
    samples = {
        "input": [sample.key for sample in stage.samples],
        "rubric": [sample.rubric.key for sample in stage.samples],
        "column_": np.arange(len(stage.samples)),
    }
    connection.register("stage_cells", pa.table(cells))
    connection.register("stage_samples", pa.table(samples))


class StoredStage:
    """What the warehouse holds of one stage. Without a writer, it only looks."""

    def __init__(
        self,
        stage: Stage,
        connection: duckdb.DuckDBPyConnection,
        writer: Writer | None = None,
        judged: judge.Grades | None = None,
    ) -> None:
        self.stage = stage
        self.connection = connection
        self.writer = writer
        self.judged = judged or {}
        register(stage, connection)

    def sweep(self) -> Sweep:
        """Return a sweep that goes on from what is stored."""
        return self.paired_sweep() if self.stage.split == "test" else self.tuning_sweep()

    def paired_sweep(self) -> PairedSweep:
        sweep = PairedSweep(self.stage)
        answered = self.connection.sql(f"SELECT input, runtime, list(cell) {REPLIED} GROUP BY ALL").fetchall()
        for input, runtime, cells in answered:
            sweep.note(input, runtime, cells)
        if answered and self.writer:
            list(self._score_the_unscored())
        return sweep

    def tuning_sweep(self) -> TuningSweep:
        sweep = TuningSweep(self.stage)
        for rows, columns, shares in self.scores():
            sweep.board.record(rows, columns, shares)
        sweep.retry[self.failures()] = True
        if sweep.board.taken.any():
            for batch in self.connection.sql(LOGPROBS).to_arrow_reader():
                rows, columns, logprobs = batch.columns
                sweep.record_logprobs(rows.to_numpy(), columns.to_numpy(), logprobs)
            place = [self.stage.study, self.stage.subject.name, self.stage.dataset]
            for (row,) in self.connection.execute(LAST_CHOSEN, place).fetchall():
                sweep.board.earlier_winner[row] = True
        return sweep

    def failures(self) -> tuple[Indices, Indices]:
        """Return the rows and columns of the pairs that failed and still have no reply."""
        failed = self.connection.sql(FAILED).to_arrow_table()
        return failed["row_"].to_numpy(), failed["column_"].to_numpy()

    def scores(self) -> Iterator[Scores]:
        """Yield every reply's score under today's rubric, working out any that is not stored."""
        best = self.stage.samples[0].rubric.metric.best
        count = 0
        for batch in self.connection.sql(SCORED).to_arrow_reader():
            rows, columns, scores = (column.to_numpy() for column in batch.columns)
            count += len(rows)
            yield rows, columns, scores / best
        if self.connection.sql(f"SELECT count(*) {REPLIED}").fetchall() != [(count,)]:
            yield from self._score_the_unscored()

    def unscored_replies(self) -> list[tuple[Rubric, str]]:
        samples = self.stage.samples
        return [(samples[column].rubric, reply) for column, _, _, replies, _ in self._unscored() for reply in replies]

    def _unscored(self) -> list[Any]:
        with_logprobs = self.stage.samples[0].rubric.metric.reads_logprobs
        return self.connection.execute(UNSCORED, {"with_logprobs": with_logprobs}).fetchall()

    def _score_the_unscored(self) -> Iterator[Scores]:
        stored = set()
        for column, runtime, rows, replies, logprobs in self._unscored():
            sample = self.stage.samples[column]
            subject = (sample.key, sample.rubric.key, runtime)  # Twin samples share one score.
            writer = None if subject in stored else self.writer
            stored.add(subject)
            grades = _grades(sample.rubric, replies, logprobs, self.judged)
            shares = _keep(writer, sample.key, runtime, sample.rubric, self.stage.cell_keys[rows], grades)
            is_graded = ~np.isnan(shares)
            yield np.array(rows)[is_graded], np.full(is_graded.sum(), column), shares[is_graded]
