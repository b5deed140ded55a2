"""Run a user's query, and lay out its rows as a table, CSV or JSON."""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import duckdb

from warehouse.database import literal
from warehouse.display import Grid
from warehouse.folder import WarehouseError

TABLE_ROWS = 1000
QUERIES = ([duckdb.StatementType.SELECT], [duckdb.StatementType.MULTI])  # A PIVOT is the second kind.
FORMULA = r"^(\s*[-+=@]|[\t\r])"
NUMBER = r"[-+]?[0-9.]+(e[-+]?[0-9]+)?|-"


def select(connection: duckdb.DuckDBPyConnection, query: str) -> duckdb.DuckDBPyRelation:
    if [statement.type for statement in connection.extract_statements(query)] not in QUERIES:
        raise WarehouseError("sql is read-only: give it one query, such as SELECT, DESCRIBE or SUMMARIZE")
    connection.execute("SET lock_configuration = true")  # Some settings write files.
    # As a subquery, since a COPY can hide in a WITH clause, or behind a PIVOT.
    bare = re.sub(r";(\s|;|--[^\n']*$)*\Z", "", query, flags=re.MULTILINE)
    return connection.sql(f"FROM ({bare}\n)")


def as_grid(relation: duckdb.DuckDBPyRelation) -> Grid:
    rows = relation.limit(TABLE_ROWS + 1).project("coalesce(COLUMNS(*)::VARCHAR, '')").fetchall()
    title = f"The first {TABLE_ROWS:,} rows; --format csv gives all" if len(rows) > TABLE_ROWS else ""
    return Grid(relation.columns, rows[:TABLE_ROWS], title)


def write_csv(relation: duckdb.DuckDBPyRelation, out: TextIO) -> None:
    writer = csv.writer(out)
    writer.writerow(map(inert, relation.columns))
    writer.writerows(_rows(_inert_columns(relation)))


def export(relation: duckdb.DuckDBPyRelation, path: Path) -> None:
    """Write Parquet or CSV, by the file's name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(path.name + ".tmp").resolve()
    if path.suffix == ".csv":
        _inert_columns(relation).write_csv(str(temporary), header=True)
    else:
        relation.write_parquet(str(temporary))
    temporary.replace(path)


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


def inert(text: str) -> str:
    """Keep a spreadsheet from running a reply as a formula."""
    return f"'{text}" if re.match(FORMULA, text) and not re.fullmatch(NUMBER, text) else text


def _inert_columns(relation: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """As `inert`, but quick enough for millions of rows."""
    text = "COLUMNS(*)::VARCHAR"
    risky = f"regexp_matches({text}, {literal(FORMULA)}) AND NOT regexp_full_match({text}, {literal(NUMBER)})"
    return relation.project(f"""if({risky}, '''' || {text}, {text}) AS '\\0'""")
