"""The DuckDB file: its format, the SQL files that define it, and how to attach it."""

import re
from collections.abc import Iterable
from pathlib import Path

import duckdb

from warehouse.folder import WarehouseError

SQL = Path(__file__).parent
TABLES = {file.stem: file for file in sorted(SQL.glob("stored/*.sql"))}
VIEWS = sorted(SQL.glob("views/*.sql"))
MIGRATIONS = {int(file.stem): file for file in SQL.glob("migrations/*.sql")}  # by the format that each leads to
FORMAT = max(MIGRATIONS)
OLDEST_FORMAT = min(MIGRATIONS) - 1
VIEW_HEAD = re.compile(r"^CREATE OR REPLACE VIEW \S+", re.MULTILINE)


def connect_in_memory() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false; CREATE SCHEMA stored")
    return connection


def attach(connection: duckdb.DuckDBPyConnection, file: Path, read_only: bool, name: str = "disk") -> int | None:
    """Attach a warehouse's file, and return its format. Return None if another process stands in the way."""
    try:
        connection.execute(f"ATTACH {literal(file)} AS {name} (TYPE duckdb, READ_ONLY {read_only})")
        [(version,)] = connection.sql(f"SELECT version FROM {name}.stored.format").fetchall()
    except duckdb.Error as error:
        if "Could not set lock" in str(error):
            return None
        raise WarehouseError(f"{file} is not a steering warehouse: {error}") from error
    if not OLDEST_FORMAT <= version <= FORMAT:
        advice = "install a newer release" if version > FORMAT else "use another --warehouse"
        readable = f"{OLDEST_FORMAT} to {FORMAT}"
        raise WarehouseError(f"{file} has format {version}, and this release reads {readable}; {advice}")
    return int(version)


def run_files(connection: duckdb.DuckDBPyConnection, files: Iterable[Path]) -> None:
    connection.execute("\n".join(file.read_text() for file in files))


def declare_views(connection: duckdb.DuckDBPyConnection) -> None:
    """Have each view bound only when a query uses it, since binding them all takes most of a second."""
    statements = "\n".join(file.read_text() for file in VIEWS)
    connection.execute(VIEW_HEAD.sub(r"\g<0> WITH (DEFER_BINDING)", statements))


def literal(path: Path | str) -> str:
    return "'" + str(path).replace("'", "''") + "'"
