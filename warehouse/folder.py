"""A warehouse on disk: where its files are, what they hold, and how one is put in place."""

import glob
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb

FORMAT = 2
TABLES = {file.stem: file for file in sorted((Path(__file__).parent / "stored").glob("*.sql"))}
VIEWS = sorted((Path(__file__).parent / "views").glob("*.sql"))
BASIC_VIEWS = [view for view in VIEWS if view.name < "30"]  # all that a run itself needs
OFFLINE: dict[str, str | bool | int | float | list[str]] = {"autoinstall_known_extensions": False}


class WarehouseError(Exception):
    """The warehouse cannot be used as asked."""


class StorageError(OSError):
    """The disk would not take a file. All that was committed before is sound."""


@dataclass(frozen=True)
class Folder:
    root: Path

    @property
    def database(self) -> Path:
        return self.root / "warehouse.duckdb"

    @property
    def parts(self) -> Path:
        """Committed rows that wait for the database to be free, as RELATION.TIME.parquet."""
        return self.root / "parts"

    @property
    def lock(self) -> Path:
        """Held by the one writer. Opening the database file itself would drop DuckDB's lock on it."""
        return self.root / "submit.lock"

    @property
    def ingest_lock(self) -> Path:
        """Held while the writer has the database open, which tells it from other programs that do."""
        return self.root / "ingest.lock"

    def vector(self, name: str) -> Path:
        return self.root / "vectors" / name

    def adapter(self, name: str) -> Path:
        return self.root / "adapters" / name

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    def waiting(self, connection: duckdb.DuckDBPyConnection) -> dict[str, list[Path]]:
        """Return, by relation, the parts that the attached database has not ingested."""
        ingested = {name for (name,) in connection.sql("SELECT part FROM disk.stored.ledger").fetchall()}
        waiting: dict[str, list[Path]] = {}
        for part in sorted(self.parts.glob("*.parquet")):
            if part.name not in ingested and (relation := part.name.partition(".")[0]) in TABLES:
                waiting.setdefault(relation, []).append(part)
        return waiting

    def attach(self, connection: duckdb.DuckDBPyConnection, read_only: bool, copy: Path | None = None) -> bool:
        """Attach the database, or a copy of it, as `disk`. Return False if another process stands in the way."""
        try:
            connection.execute(f"ATTACH {literal(copy or self.database)} AS disk (TYPE duckdb, READ_ONLY {read_only})")
            [(version,)] = connection.sql("SELECT version FROM disk.stored.format").fetchall()
        except duckdb.Error as error:
            if "Could not set lock" in str(error):
                return False
            raise WarehouseError(f"{self.database} is not a steering warehouse: {error}") from error
        if version != FORMAT:
            advice = "upgrade it" if version > FORMAT else "use another --warehouse"
            raise WarehouseError(f"{self.database} has format {version}, and this release reads {FORMAT}; {advice}")
        return True


def connect_in_memory() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config=OFFLINE)
    connection.execute("SET enable_progress_bar = false; CREATE SCHEMA stored")
    return connection


def run_files(connection: duckdb.DuckDBPyConnection, files: Iterable[Path]) -> None:
    connection.execute("\n".join(file.read_text() for file in files))


def literal(path: Path | str) -> str:
    return "'" + str(path).replace("'", "''") + "'"


def select_from(parts: Iterable[Path]) -> str:
    files = ", ".join(literal(glob.escape(str(part))) for part in parts)
    return f"SELECT * FROM read_parquet([{files}], hive_partitioning = false)"


def commit(path: Path, data: bytes) -> None:
    """Put a file in place so that a crash at any moment leaves all of it or none."""
    temporary = path.with_name(path.name + ".tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(path)
    except OSError as error:
        with suppress(OSError):
            temporary.unlink()
        raise StorageError(f"cannot write {path}: {error.strerror}") from error
