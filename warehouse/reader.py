"""Read a warehouse, also while a sweep writes to it."""

import shutil
import tempfile
import time
from functools import lru_cache
from pathlib import Path

import duckdb

from warehouse import parts
from warehouse.database import FORMAT, TABLES, attach, connect_in_memory, declare_views, run_files
from warehouse.folder import Folder, WarehouseError, shared_lock
from warehouse.glossary import describe
from warehouse.migration import migrate


def connect(root: Path | str, missing_ok: bool = False, described: bool = True) -> duckdb.DuckDBPyConnection:
    """Return a connection that sees all that is committed now, and cannot change it.

    While it is open the writer cannot ingest, so the parts that it reads stay where they are.
    One that is not `described` opens sooner, and has no comments on its views and columns.
    """
    folder = Folder(Path(root).resolve())
    connection = connect_in_memory()
    connection.execute("SET temp_directory = ?", [str(Path(tempfile.gettempdir()) / f"steering-{time.time_ns()}")])
    if folder.database.exists():
        _attach_in_todays_format(connection, folder)
        _join_tables_and_parts(connection, folder)
    elif missing_ok:
        run_files(connection, TABLES.values())
    else:
        raise WarehouseError(f"there is no warehouse in {root}; submit a job, or name one with --warehouse")
    declare_views(connection)
    if described:
        describe(connection)
    return connection


def _attach_in_todays_format(connection: duckdb.DuckDBPyConnection, folder: Folder) -> None:
    """Attach the database as `disk`. If it is of an older format, or is held for writing, attach a copy."""
    if attach(connection, folder.database, read_only=True) == FORMAT:
        return
    connection.execute("DETACH DATABASE IF EXISTS disk")
    with shared_lock(folder.ingest_lock, wait=True):  # It may only have been our own writer.
        if attach(connection, folder.database, read_only=True) == FORMAT:
            return
        connection.execute("DETACH DATABASE IF EXISTS disk")
        attach(connection, _upgraded_copy(folder), read_only=True)
        attach(connection, folder.database, read_only=True, name="original")  # so that the parts stay


def _join_tables_and_parts(connection: duckdb.DuckDBPyConnection, folder: Folder) -> None:
    waiting = parts.find_waiting(folder, connection)
    for relation in TABLES:  # `replies` comes before `scores`, which is checked against it.
        rows = f"SELECT * FROM disk.stored.{relation}"
        if relation in waiting.live:
            rows += f" UNION ALL {parts.select_from(waiting.live[relation])}"
        connection.execute(f"CREATE VIEW stored.{relation} AS {rows}")


def _upgraded_copy(folder: Folder) -> Path:
    log = folder.database.with_name(f"{folder.database.name}.wal")
    files = tuple((file, file.stat().st_mtime_ns) for file in (folder.database, log) if file.exists())
    older_parts = frozenset(part.name for part in parts.all_parts(folder) if part.format < FORMAT)
    return Path(_copy(folder, files, older_parts).name) / folder.database.name


@lru_cache(maxsize=1)
def _copy(
    folder: Folder, files: tuple[tuple[Path, int], ...], older_parts: frozenset[str]
) -> tempfile.TemporaryDirectory[str]:
    """The copy lasts until the arguments change, or this process ends."""
    scratch = tempfile.TemporaryDirectory(prefix="steering-")
    for file, _ in files:
        shutil.copyfile(file, Path(scratch.name) / file.name)
    with connect_in_memory() as connection:
        version = attach(connection, Path(scratch.name) / folder.database.name, read_only=False)
        assert version
        migrate(connection, folder, version)
    return scratch
