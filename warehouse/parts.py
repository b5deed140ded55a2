"""Parts: the Parquet files in which rows are committed, and in which they wait for the database to be free."""

import glob
import logging
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import duckdb

from warehouse.database import FORMAT, OLDEST_FORMAT, TABLES, connect_in_memory, literal
from warehouse.folder import Folder

NAME = re.compile(r"(?P<relation>\w+)\.(?P<first>\d+)(?:-(?P<last>\d+))?(?:\.v(?P<format>\d+))?\.parquet")

log = logging.getLogger("warehouse")


@dataclass(frozen=True, slots=True)
class Part:
    """Parts are numbered as they are written. A merged one holds the rows of all from `first` to `last`."""

    folder: Folder
    name: str
    relation: str
    first: int
    last: int
    format: int

    @classmethod
    def new(cls, folder: Folder, relation: str, first: int, last: int) -> "Part":
        return cls(folder, f"{relation}.{first}-{last}.v{FORMAT}.parquet", relation, first, last, FORMAT)

    @property
    def path(self) -> Path:
        return self.folder.parts / self.name


@dataclass(frozen=True)
class Waiting:
    """The parts of one format that the database has not taken in."""

    live: dict[str, list[Part]]  # by relation, oldest first
    merged: list[Part]  # Their rows are in a live part too. They stay for readers that had opened them.
    damaged: list[Part]


def all_parts(folder: Folder) -> list[Part]:
    names = os.listdir(folder.parts) if folder.parts.is_dir() else []  # noqa: PTH208 (quicker, and there may be many)
    parts = []
    for match in filter(None, map(NAME.fullmatch, names)):
        if match["relation"] in TABLES:
            first = int(match["first"])
            last = int(match["last"] or first)
            parts.append(Part(folder, match[0], match["relation"], first, last, int(match["format"] or OLDEST_FORMAT)))
    return parts


def ingested(connection: duckdb.DuckDBPyConnection) -> set[str]:
    """Name the parts that the attached database has taken in."""
    return {name for (name,) in connection.sql("SELECT part FROM disk.stored.ledger").fetchall()}


def find_waiting(folder: Folder, connection: duckdb.DuckDBPyConnection, format: int = FORMAT) -> Waiting:
    done = ingested(connection)
    waiting = _sort_out([part for part in all_parts(folder) if part.format == format and part.name not in done])
    for part in waiting.damaged:
        log.warning("%s is damaged, so its rows are left out. The next submit runs them again.", part.path)
    return waiting


def _sort_out(parts: Sequence[Part]) -> Waiting:
    live: dict[str, list[Part]] = defaultdict(list)
    merged = []
    damaged = []
    for part in sorted(parts, key=lambda part: (part.relation, part.first, -part.last)):
        before = live.get(part.relation)
        if before and part.last <= before[-1].last:
            merged.append(part)
        elif _is_sound(part):
            live[part.relation].append(part)
        else:
            damaged.append(part)
    return Waiting(dict(live), merged, damaged)


def select_from(parts: Sequence[Part]) -> str:
    """Return a query for the rows of one relation's parts. A score counts only if its reply is in `stored.replies`."""
    rows = _rows_in([part.path for part in parts])
    if parts[0].relation == "scores" and parts[0].format == FORMAT:
        return f"{rows} SEMI JOIN stored.replies USING (cell, input, runtime)"
    return rows


def _rows_in(paths: Sequence[Path]) -> str:
    files = ", ".join(literal(glob.escape(str(path))) for path in paths)
    return f"SELECT * FROM read_parquet([{files}], hive_partitioning = false)"


def has_stray_scores(connection: duckdb.DuckDBPyConnection, scores: Sequence[Part]) -> bool:
    """Such scores must go before their pairs run again, or each pair would have two."""
    rows = _rows_in([part.path for part in scores])
    return bool(connection.sql(f"{rows} ANTI JOIN stored.replies USING (cell, input, runtime) LIMIT 1").fetchall())


def ingest(connection: duckdb.DuckDBPyConnection, waiting: Waiting) -> None:
    """Insert the rows into the current database, and note their parts in its ledger. The caller commits."""
    names = [part.name for part in waiting.merged]
    for relation, parts in waiting.live.items():  # `replies` comes before `scores`, which is checked against it.
        connection.execute(f"INSERT INTO stored.{relation} {select_from(parts)}")
        names += [part.name for part in parts]
    if names:  # They go as one text, since DuckDB is slow to take a long list from Python.
        connection.execute("INSERT INTO stored.ledger SELECT unnest(string_split(?, '/'))", ["/".join(names)])


def worth_merging(parts: Sequence[Part]) -> Sequence[Part]:
    """Leave out old parts that are larger than all later ones together, so that a row is rewritten only a few times."""
    sizes = [part.path.stat().st_size for part in parts]
    start = next((place for place, size in enumerate(sizes) if size <= sum(sizes[place + 1 :])), 0)
    return parts[start:]


def set_aside_damaged(folder: Folder) -> None:
    for part in _sort_out(all_parts(folder)).damaged:
        folder.damaged.mkdir(exist_ok=True)
        part.path.replace(folder.damaged / part.name)
        log.warning("%s is damaged, and is now in %s. What it held will run again.", part.name, folder.damaged)


def _is_sound(part: Part) -> bool:
    status = part.path.stat()
    return _can_be_read(part.path, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=4096)
def _can_be_read(path: Path, size: int, modified: int) -> bool:
    try:
        _checker().cursor().execute(f"SELECT bit_xor(hash(COLUMNS(*))) FROM ({_rows_in([path])})").fetchall()
    except (duckdb.OutOfMemoryException, duckdb.InterruptException):
        raise
    except (duckdb.Error, UnicodeError):
        return False
    return True


@lru_cache(maxsize=1)
def _checker() -> duckdb.DuckDBPyConnection:
    """A connection apart, since an error would abort the caller's transaction."""
    return connect_in_memory()
