"""Describe each view and column in the database itself, as comments that duckdb_views() and duckdb_columns() show."""

import re
import tomllib
from pathlib import Path

import duckdb

from warehouse.database import VIEWS, literal

VIEW = re.compile(r"((?:--.*\n)+)CREATE OR REPLACE VIEW (\w+) AS")  # Those in the schema `stored` are not for users.
COLUMNS = """
    SELECT table_name, column_name FROM duckdb_columns()
    WHERE database_name = current_database() AND schema_name = 'main' AND NOT internal
"""


def describe(connection: duckdb.DuckDBPyConnection) -> None:
    meanings = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    headings = filter(None, (VIEW.match(file.read_text()) for file in VIEWS))
    views = {heading[2]: " ".join(heading[1].replace("--", "").split()) for heading in headings}
    comments = [f"COMMENT ON VIEW {view} IS {literal(text)}" for view, text in views.items()]
    for view, column in connection.sql(COLUMNS).fetchall():
        if view in views:
            meaning = meanings["in"].get(view, {}).get(column) or meanings[column]
            comments.append(f'COMMENT ON COLUMN {view}."{column}" IS {literal(meaning)}')
    connection.execute(";".join(comments))
