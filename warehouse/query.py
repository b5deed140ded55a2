"""Run a user's query, and lay out its rows as a table, CSV or JSON."""

import csv
import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

import duckdb

from warehouse.display import NUMERIC, Grid
from warehouse.folder import WarehouseError

TABLE_ROWS = 1000
QUERIES = ([duckdb.StatementType.SELECT], [duckdb.StatementType.MULTI])  # A PIVOT is the second kind.
FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")


def select(connection: duckdb.DuckDBPyConnection, query: str) -> duckdb.DuckDBPyRelation:
    if [statement.type for statement in connection.extract_statements(query)] not in QUERIES:
        raise WarehouseError("sql is read-only: give it one query, such as SELECT, DESCRIBE or SUMMARIZE")
    return connection.sql(query)


def as_grid(relation: duckdb.DuckDBPyRelation) -> Grid:
    rows = relation.limit(TABLE_ROWS + 1).project("coalesce(COLUMNS(*)::VARCHAR, '')").fetchall()
    title = f"The first {TABLE_ROWS:,} rows; --format csv gives all" if len(rows) > TABLE_ROWS else ""
    return Grid(relation.columns, rows[:TABLE_ROWS], title)


def write_csv(relation: duckdb.DuckDBPyRelation, out: TextIO) -> None:
    writer = csv.writer(out)
    writer.writerow(map(_inert, relation.columns))
    writer.writerows(map(_inert, row) for row in _rows(relation.project("COLUMNS(*)::VARCHAR")))


def write_json(relation: duckdb.DuckDBPyRelation, out: TextIO) -> None:
    out.write("[")
    for number, (row,) in enumerate(_rows(relation.set_alias("whole_row").project("to_json(whole_row)"))):
        if "NaN" in row or "Infinity" in row:  # DuckDB writes these, and JSON has neither.
            row = json.dumps(json.loads(row, parse_constant=lambda _: None))
        out.write(f",\n {row}" if number else row)
    out.write("]\n")


def _rows(relation: duckdb.DuckDBPyRelation) -> Iterator[tuple[Any, ...]]:
    for batch in relation.to_arrow_reader(10_000):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _inert(text: str | None) -> str | None:
    """Keep a spreadsheet from running a reply as a formula."""
    return f"'{text}" if text and FORMULA.match(text) and not NUMERIC.fullmatch(text) else text
