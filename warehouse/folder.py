"""A warehouse on disk: where its files are, who holds them, and how one is put in place."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path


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
        """Committed rows that wait for the database to be free."""
        return self.root / "parts"

    @property
    def damaged(self) -> Path:
        """Parts that could not be read."""
        return self.root / "damaged"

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

    @property
    def is_being_written(self) -> bool:
        try:
            with shared_lock(self.lock, wait=False):
                return False
        except BlockingIOError:
            return True


@contextmanager
def shared_lock(path: Path, wait: bool) -> Iterator[None]:
    """Keep the writer from taking one of its locks. Unlike filelock, this needs no right to write."""
    try:
        stream = path.open("rb")
    except FileNotFoundError:
        yield
        return
    with stream:
        fcntl.flock(stream, fcntl.LOCK_SH if wait else fcntl.LOCK_SH | fcntl.LOCK_NB)
        yield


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
