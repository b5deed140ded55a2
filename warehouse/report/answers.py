"""For questions with a fixed set of answers: which of them each result gives, before and after steering."""

from collections.abc import Iterator, Sequence

import duckdb

from warehouse.display import Grid
from warehouse.report import verdicts
from warehouse.report.rows import Row, fetch, grouped

PLACE = ("study", "model", "dataset", "cell_id")
MOST_ANSWERS = 12  # columns. Replies that give any further answer are counted together.
CAPTION = (
    "Each figure is the baseline's, and then the cell's. A row has the test samples with one gold answer. Recall and "
    "F1 are in percent, and the other columns count the replies that give each answer. Nothing here is tested."
)


def tables(connection: duckdb.DuckDBPyConnection, job: str, results: Sequence[Row]) -> Iterator[Grid]:
    counts = grouped(fetch(connection, "FROM confusion WHERE job = ?", job), *PLACE)
    scores = grouped(fetch(connection, "FROM by_answer WHERE job = ? ORDER BY answer", job), *PLACE) if counts else {}
    columns = verdicts.differing(results)
    for place, (entry, *_) in grouped(results, *PLACE).items():
        if place in counts:
            name = verdicts.name(entry, columns)
            yield _table(scores[place], counts[place], name)


def _table(golds: Sequence[Row], counts: Sequence[Row], name: str) -> Grid:
    others = sorted({count.answer for count in counts} - {gold.answer for gold in golds} - {None})
    shown = [*(gold.answer for gold in golds), *others][:MOST_ANSWERS]
    by_column: dict[str, list[Row]] = {answer: [] for answer in shown}
    for count in counts:
        column = count.answer if count.answer in shown else "(unparsed)" if count.answer is None else "(other)"
        by_column.setdefault(column, []).append(count)

    rows = []
    for gold in golds:
        row = [
            gold.answer,
            str(gold.size),
            _change(gold.baseline_recall, gold.recall),
            _change(gold.baseline_f1, gold.f1),
        ]
        for of_column in by_column.values():
            own = [count for count in of_column if count.gold == gold.answer]
            row.append(_change(sum(count.baseline_replies for count in own), sum(count.replies for count in own)))
        rows.append(row)
    header = ["gold", "n", "recall", "F1", *by_column]
    groups = [""] * 4 + ["replies"] * len(by_column)
    return Grid(header, rows, f"Answers: {name}", CAPTION, groups, name=f"answers-{name}")


def _change(before: float, after: float) -> str:
    return f"{before:.0f} to {after:.0f}"
