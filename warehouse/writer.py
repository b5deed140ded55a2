"""The one writer: rows are committed as Parquet parts, and move into the database when it is free."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from warehouse import parts, reader
from warehouse.database import FORMAT, TABLES, VIEWS, attach, connect_in_memory, literal, run_files
from warehouse.folder import Folder, StorageError, WarehouseError, commit
from warehouse.glossary import describe
from warehouse.migration import migrate
from warehouse.parts import Part

MEMORY_LIMIT = "700MB"  # Beyond this DuckDB spills to disk.
DISK_ERRORS = (OSError, duckdb.IOException, duckdb.TransactionException, duckdb.FatalException)
MOST_PARTS = 16  # of one relation, before some are merged
# Rows are committed before any that refer to them: a score after its reply, and a manifest after its cells.
COMMITTED_LAST = ("scores", "manifests", "analyses")


def now() -> datetime:
    """The time as the warehouse stores it."""
    return datetime.now(UTC).replace(tzinfo=None)


class Writer:
    def __init__(self, folder: Folder, is_new: bool) -> None:
        self.folder = folder
        self.is_new = is_new  # whether this release has just created the database
        self.buffer: dict[str, list[pa.Table]] = {}
        self.reader: duckdb.DuckDBPyConnection | None = None  # kept until it is out of date
        self.last_number = max((part.last for part in parts.all_parts(folder)), default=0)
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
        """Commit what was added."""
        for relation in sorted(self.buffer, key=lambda relation: relation in COMMITTED_LAST):
            rows = pa.concat_tables(self.buffer[relation]).combine_chunks()  # Each chunk would be a row group.
            if rows:
                number = self._next_number()
                self._commit(Part.new(self.folder, relation, number, number), rows.to_reader())
            del self.buffer[relation]

    def _next_number(self) -> int:
        """The time, unless the clock has gone back."""
        self.last_number = max(time.time_ns(), self.last_number + 1)
        return self.last_number

    def _commit(self, part: Part, rows: pa.RecordBatchReader) -> None:
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(sink, rows.schema) as parquet:
            for batch in rows:
                parquet.write_batch(batch)
        self._close_reader()
        commit(part.path, sink.getvalue())

    def read(self) -> duckdb.DuckDBPyConnection:
        """Return a cursor that sees all that was added so far. Close it before anything more is flushed."""
        self.flush()
        if not self.reader:
            self.reader = reader.connect(self.folder.root, described=False)
            self.reader.execute(f"SET memory_limit = '{MEMORY_LIMIT}'")
        return self.reader.cursor()

    def _close_reader(self) -> None:
        if self.reader:
            self.reader.close()
        self.reader = None

    def ingest(self) -> bool:
        """Move the parts into the database. If it is held or its disk is full, merge them instead, and return False."""
        self.flush()
        self._close_reader()
        parts.set_aside_damaged(self.folder)
        if not self._has_anything_to_move():
            return True
        with suppress(*DISK_ERRORS), FileLock(self.folder.ingest_lock), connect_in_memory() as connection:
            connection.execute(f"SET memory_limit = '{MEMORY_LIMIT}'; SET preserve_insertion_order = false")
            version = attach(connection, self.folder.database, read_only=False)
            if version:
                migrate(connection, self.folder, version)
                self._move_parts(connection)
                return True
        with suppress(*DISK_ERRORS):
            self._merge_parts()
        self._close_reader()
        return False

    def _has_anything_to_move(self) -> bool:
        """Opening the file for writing would change it, even with nothing to do."""
        if any(self.folder.parts.iterdir()):
            return True
        with connect_in_memory() as connection:
            return attach(connection, self.folder.database, read_only=True) not in (FORMAT, None)

    def _move_parts(self, connection: duckdb.DuckDBPyConnection) -> None:
        waiting = parts.find_waiting(self.folder, connection)
        connection.execute("USE disk; BEGIN")
        parts.ingest(connection, waiting)
        # Each new job brings the file's views up to this release's.
        if "manifests" in waiting.live and not self.is_new:
            run_files(connection, VIEWS)
            describe(connection)
        connection.execute("COMMIT")
        # Delete while the database is still ours, when no reader can be using a part.
        ingested = parts.ingested(connection)
        for file in self.folder.parts.iterdir():
            if file.name in ingested or file.suffix == ".tmp":
                file.unlink()

    def _merge_parts(self) -> None:
        """Keep the parts that a query must open few, and drop any score whose reply is lost."""
        with self.read() as connection:
            live = parts.find_waiting(self.folder, connection).live
            has_stray_scores = "scores" in live and parts.has_stray_scores(connection, live["scores"])
        for relation, waiting in live.items():
            if relation == "scores" and has_stray_scores:
                self._merge(waiting)
            elif len(waiting) > MOST_PARTS:
                self._merge(parts.worth_merging(waiting))

    def _merge(self, newest: Sequence[Part]) -> None:
        merged = Part.new(self.folder, newest[0].relation, newest[0].first, self._next_number())
        with self.read() as connection:
            self._commit(merged, connection.sql(parts.select_from(newest)).to_arrow_reader())


@contextmanager
def writing(root: Path) -> Iterator[Writer]:
    """Become the warehouse's writer, creating or upgrading it first. What was added is kept however the block ends."""
    folder = Folder(root.resolve())
    try:
        folder.parts.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.lock).acquire(timeout=1)
    except Timeout as error:
        raise WarehouseError(f"another submit is writing to {root}; wait for it, or use another --warehouse") from error
    except OSError as error:
        raise WarehouseError(f"cannot write to {root}: {error.strerror}") from error
    with lock:
        is_new = not folder.database.exists()
        if is_new:
            try:
                _create(folder.database)
            except DISK_ERRORS as error:
                raise StorageError(f"cannot write {folder.database}: {error}") from error
        writer = Writer(folder, is_new)
        writer.ingest()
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
