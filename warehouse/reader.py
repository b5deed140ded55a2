"""Read a warehouse, also while a sweep writes to it."""

import shutil
import tempfile
import time
from functools import lru_cache
from pathlib import Path

import duckdb
from filelock import FileLock

from warehouse.folder import (
    BASIC_VIEWS,
    TABLES,
    VIEWS,
    Folder,
    WarehouseError,
    connect_in_memory,
    run_files,
    select_from,
)
from warehouse.glossary import describe


def connect(root: Path | str, missing_ok: bool = False, basic: bool = False) -> duckdb.DuckDBPyConnection:
    """Return a connection that sees all that is committed now, and cannot change it.

    While it is open the writer cannot ingest, so the parts that it reads stay where they are.
    A `basic` one opens sooner, and lacks the views of answers and results.
    """
    folder, connection = Folder(Path(root).resolve()), connect_in_memory()
    connection.execute("SET temp_directory = ?", [str(Path(tempfile.gettempdir()) / f"steering-{time.time_ns()}")])
    if folder.database.exists():
        if not folder.attach(connection, read_only=True):
            with FileLock(folder.ingest_lock):
                if not folder.attach(connection, read_only=True):  # A notebook has it open for writing.
                    folder.attach(connection, read_only=True, copy=_copy(folder.database))
        waiting = folder.waiting(connection)
        for relation in TABLES:
            parts = f" UNION ALL {select_from(waiting[relation])}" if relation in waiting else ""
            connection.execute(f"CREATE VIEW stored.{relation} AS SELECT * FROM disk.stored.{relation}{parts}")
    elif missing_ok:
        run_files(connection, TABLES.values())
    else:
        raise WarehouseError(f"there is no warehouse in {root}; submit a job, or name one with --warehouse")
    run_files(connection, BASIC_VIEWS if basic else VIEWS)
    if not basic:
        describe(connection)
    return connection


def _copy(database: Path) -> Path:
    with_log = database, database.with_name(f"{database.name}.wal")
    files = tuple((file, file.stat().st_mtime_ns) for file in with_log if file.exists())
    return Path(_copies(files).name) / database.name


@lru_cache(maxsize=1)
def _copies(files: tuple[tuple[Path, int], ...]) -> tempfile.TemporaryDirectory[str]:
    """The folder lasts until the files change, or this process ends."""
    folder = tempfile.TemporaryDirectory(prefix="steering-")
    for file, _ in files:
        shutil.copy(file, folder.name)
    return folder
