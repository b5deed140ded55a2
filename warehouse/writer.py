"""The one writer: rows are committed as Parquet parts, and move into the database when it is free."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from warehouse import reader
from warehouse.folder import (
    FORMAT,
    TABLES,
    VIEWS,
    Folder,
    StorageError,
    WarehouseError,
    commit,
    connect_in_memory,
    literal,
    run_files,
    select_from,
)
from warehouse.glossary import describe

MEMORY_LIMIT = "700MB"  # Beyond this DuckDB spills to disk.
DISK_ERRORS = (OSError, duckdb.IOException, duckdb.TransactionException, duckdb.FatalException)


class Writer:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.buffer: dict[str, list[pa.Table]] = {}
        self.reader: duckdb.DuckDBPyConnection | None = None  # kept until it is out of date
        with connect_in_memory() as empty:
            run_files(empty, TABLES.values())
            self.schemas = {name: empty.table(f"stored.{name}").to_arrow_table().schema for name in TABLES}

    def add(self, relation: str, columns: Mapping[str, Any]) -> None:
        self._keep(relation, pa.table(columns, self.schemas[relation]))

    def add_rows(self, relation: str, rows: Sequence[Mapping[str, Any]]) -> None:
        self._keep(relation, pa.Table.from_pylist(rows, self.schemas[relation]))

    def _keep(self, relation: str, rows: pa.Table) -> None:
        self.buffer.setdefault(relation, []).append(rows)

    def flush(self) -> None:
        """Commit what was added, each relation in the order in which it was first added to."""
        for relation in list(self.buffer):
            if rows := pa.concat_tables(self.buffer[relation]):
                self._forget()
                sink = pa.BufferOutputStream()
                pq.write_table(rows, sink)
                commit(self.folder.parts / f"{relation}.{time.time_ns()}.parquet", sink.getvalue())
            del self.buffer[relation]

    def read(self) -> duckdb.DuckDBPyConnection:
        """Return a cursor that sees all that was added so far. Close it before anything more is flushed."""
        self.flush()
        if not self.reader:
            self.reader = reader.connect(self.folder.root, basic=True).execute(f"SET memory_limit = '{MEMORY_LIMIT}'")
        return self.reader.cursor()

    def _forget(self) -> None:
        if self.reader:
            self.reader.close()
        self.reader = None

    def ingest(self) -> bool:
        """Move the parts into the database, unless it is held or its disk is full. Views see them either way."""
        self.flush()
        self._forget()
        if not any(self.folder.parts.glob("*.parquet")):
            return True
        with suppress(*DISK_ERRORS), FileLock(self.folder.ingest_lock), connect_in_memory() as connection:
            if self.folder.attach(connection, read_only=False):
                self._move_parts(connection)
                return True
        return False

    def _move_parts(self, connection: duckdb.DuckDBPyConnection) -> None:
        connection.execute(f"SET memory_limit = '{MEMORY_LIMIT}'; SET preserve_insertion_order = false")
        waiting = self.folder.waiting(connection)
        connection.execute("USE disk; BEGIN")
        for relation, parts in waiting.items():
            connection.execute(f"INSERT INTO stored.{relation} {select_from(parts)}")
            connection.execute("INSERT INTO stored.ledger SELECT unnest(?)", [[part.name for part in parts]])
        if "manifests" in waiting:  # Each new job brings the file's views up to this release's.
            run_files(connection, VIEWS)
            describe(connection)
        connection.execute("COMMIT")
        # Delete while the database is still ours, when no reader can be using a part.
        ingested = {name for (name,) in connection.sql("SELECT part FROM stored.ledger").fetchall()}
        for part in self.folder.parts.iterdir():
            if part.name in ingested or part.suffix == ".tmp":
                part.unlink()


@contextmanager
def writing(root: Path) -> Iterator[Writer]:
    """Become the warehouse's writer, creating it if need be. What was added is kept however the block ends."""
    folder = Folder(root.resolve())
    try:
        folder.parts.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.lock).acquire(timeout=1)
    except Timeout as error:
        raise WarehouseError(f"another submit is writing to {root}; wait for it, or use another --warehouse") from error
    except OSError as error:
        raise WarehouseError(f"cannot write to {root}: {error.strerror}") from error
    with lock:
        if not folder.database.exists():
            try:
                _create(folder.database)
            except DISK_ERRORS as error:
                raise StorageError(f"cannot write {folder.database}: {error}") from error
        writer = Writer(folder)
        try:
            yield writer
        finally:
            writer.ingest()


def _create(database: Path) -> None:
    temporary = database.with_suffix(".new")
    for stale in database.parent.glob(f"{temporary.name}*"):  # with its log
        stale.unlink()
    with connect_in_memory() as connection:
        # DuckDB 1.x clients refuse the default file format.
        connection.execute(f"ATTACH {literal(temporary)} AS disk (STORAGE_VERSION 'v1.0.0'); USE disk")
        connection.execute("CREATE SCHEMA stored; CREATE TABLE stored.ledger (part VARCHAR NOT NULL)")
        connection.execute(f"CREATE TABLE stored.format AS SELECT {FORMAT} AS version")
        run_files(connection, [*TABLES.values(), *VIEWS])
        describe(connection)
        connection.execute("CHECKPOINT")  # On closing, a failure would pass in silence.
    temporary.replace(database)
