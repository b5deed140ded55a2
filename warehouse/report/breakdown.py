"""Each result on the parts of its test split, as the job's `by` divides it."""

from collections.abc import Iterator, Sequence

import duckdb

from warehouse.display import Grid, figure
from warehouse.report.rows import MISSING, Row, fetch, grouped, scores_caption, with_gain

PARTS = "FROM breakdown WHERE job = ? ORDER BY try_cast(value AS DOUBLE), value"
CAPTION = "The gain over the baseline is in brackets. The parts are not tested for significance."
MOST_COLUMNS = 6  # of results, in one table


def tables(connection: duckdb.DuckDBPyConnection, job: str, entries: Sequence[Row]) -> Iterator[Grid]:
    parts = grouped(fetch(connection, PARTS, job), "study", "model", "dataset", "cell_id")
    for place, own in grouped(entries, "study", "model", "dataset").items():
        results = [(entry, parts[*place, entry.cell_id]) for entry in own if (*place, entry.cell_id) in parts]
        has_several_concepts = len(grouped(own, "concept")) > 1
        for start in range(0, len(results), MOST_COLUMNS):
            yield _table(results[start : start + MOST_COLUMNS], has_several_concepts)


def _table(results: Sequence[tuple[Row, list[Row]]], names_concepts: bool) -> Grid:
    entry, first = results[0]
    column = first[0].by_column
    header = [column, "n", "baseline"]
    rows = [[part.value or "(none)", str(part.size), figure(part.baseline, ".1f", MISSING)] for part in first]
    for result, parts in results:
        words = [result.concept if names_concepts else None, result.variant, result.target]
        header.append(" ".join(filter(None, words)))
        for row, part in zip(rows, parts, strict=True):
            row.append(with_gain(part.score, part.gain))
    title = f"{entry.study}: {entry.model} on {entry.dataset}, by {column}"
    return Grid(
        header,
        rows,
        title,
        f"{scores_caption([entry])} {CAPTION}",
        name=f"{entry.study}-{entry.model}-{entry.dataset}-by-{column}",
    )
