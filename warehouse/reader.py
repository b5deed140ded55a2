"""Read a warehouse, also while a sweep writes to it."""

import tempfile
import time
from pathlib import Path

import duckdb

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

PATIENCE_SECONDS = 30.0


def connect(root: Path | str, missing_ok: bool = False, basic: bool = False) -> duckdb.DuckDBPyConnection:
    """Return a connection that sees all that is committed now, and cannot change it.

    While it is open the writer cannot ingest, so the parts that it reads stay where they are.
    A `basic` one opens sooner, and lacks the views of answers and results.
    """
    folder, connection = Folder(Path(root).resolve()), connect_in_memory()
    connection.execute("SET temp_directory = ?", [str(Path(tempfile.gettempdir()) / f"steering-{time.time_ns()}")])
    if folder.database.exists():
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not folder.attach(connection, read_only=True):
            if time.monotonic() > deadline:
                raise WarehouseError(f"another program holds {folder.database} for writing; open it read-only there")
            time.sleep(0.05)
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
