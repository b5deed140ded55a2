"""A hub dataset's Parquet files as one run of rows, of which only the wanted parts are downloaded."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from steering.errors import InputError
from steering.hub import Repo, list_repo, reaching

AT_ONCE = 8  # downloads
OTHERWISE = "set 'repo' to a folder with its Parquet files"
CONVERTED = "refs/convert/parquet"  # where the hub keeps a Parquet copy of a dataset in another format


def stamps(folder: Path) -> list[tuple[str, int]]:
    """These change whenever one of its files does."""
    return [(str(file), file.stat().st_ctime_ns) for file in sorted(folder.rglob("*.parquet"))]


@dataclass(frozen=True, eq=False)
class Group:
    """A row group: the least that can be read."""

    path: str
    footer: pq.FileMetaData
    number: int
    rows: range  # among those of all the files

    def nbytes(self, columns: Sequence[str]) -> int:
        chunks = map(self.footer.row_group(self.number).column, range(self.footer.num_columns))
        return sum(c.total_compressed_size for c in chunks if c.path_in_schema.partition(".")[0] in columns)


class Shards:
    def __init__(self, source: Repo | Path, pattern: str, columns: Sequence[str], enough: int | None) -> None:
        """Read the footers of the files that match, or only of those that hold the first `enough` rows."""
        self.source = source
        self.required = columns
        self.name = source.id if isinstance(source, Repo) else str(source)
        held = source.sizes if isinstance(source, Repo) else (str(p.relative_to(source)) for p in source.rglob("*"))
        files = sorted(path for path in held if path.endswith(".parquet"))
        paths = [path for path in files if fnmatch(path, pattern)]
        if not paths:
            raise InputError(f"{self.name} has no file like {pattern}; its Parquet files are: {files[:9]}")
        self.groups: list[Group] = []
        self.rows = 0
        with ThreadPoolExecutor(AT_ONCE) as pool:
            footers = map(self._footer, paths) if enough else pool.map(self._footer, paths)
            for path, footer in zip(paths, footers, strict=True):
                for number in range(footer.num_row_groups):
                    rows = range(self.rows, self.rows + footer.row_group(number).num_rows)
                    self.groups.append(Group(path, footer, number, rows))
                    self.rows = rows.stop
                if enough and self.rows >= enough:
                    break

    @contextmanager
    def _open(self, path: str, footer: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
        from huggingface_hub import HfFileSystem

        source = self.source
        if isinstance(source, Path):
            stream = (source / path).open("rb")
        else:
            name = f"datasets/{source.id}@{source.commit}/{path}"
            stream = HfFileSystem().open(name, "rb", cache_type="none", size=source.sizes[path])
        with stream:
            try:
                yield pq.ParquetFile(stream, metadata=footer, pre_buffer=True)
            except pa.ArrowInvalid as error:
                raise InputError(f"{path} of {self.name} is not a sound Parquet file: {error}") from error

    def _footer(self, path: str) -> pq.FileMetaData:
        with self._open(path) as file:
            missing = [column for column in self.required if column not in file.schema_arrow.names]
            if missing:
                found = ", ".join(file.schema_arrow.names)
                raise InputError(f"{path} of {self.name} has no column '{missing[0]}'; it has: {found}")
            self.schema = file.schema_arrow
            return file.metadata

    def _read(self, columns: Sequence[str], group: Group) -> pa.Table:
        with self._open(group.path, group.footer) as file:
            return file.read_row_group(group.number, columns, use_threads=False)

    def column(self, name: str) -> list[Any]:
        with reaching(self.name, OTHERWISE), ThreadPoolExecutor(AT_ONCE) as pool:
            return [v for table in pool.map(partial(self._read, [name]), self.groups) for v in table[name].to_pylist()]

    def _holding(self, rows: Sequence[int]) -> dict[Group, list[int]]:
        holding = {group: [row for row in rows if row in group.rows] for group in self.groups}
        return {group: held for group, held in holding.items() if held}

    def nbytes(self, rows: Sequence[int], columns: Sequence[str]) -> int:
        return sum(group.nbytes(columns) for group in self._holding(rows))

    def take(self, rows: Sequence[int], columns: Sequence[str]) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield these rows with their numbers, in the order of the files."""

        def of(group: Group, held: list[int]) -> list[tuple[int, dict[str, Any]]]:
            table = self._read(columns, group).take([row - group.rows.start for row in held])
            return list(zip(held, table.to_pylist(), strict=True))

        holding = self._holding(rows)
        with reaching(self.name, OTHERWISE), ThreadPoolExecutor(AT_ONCE) as pool:
            yield from chain.from_iterable(pool.map(of, holding, holding.values()))


@cache
def open_shards(
    source: Path | str, revision: str | None, pattern: str, columns: tuple[str, ...] = (), enough: int | None = None
) -> Shards:
    """Open a folder or a hub id. Every dataset from the hub is read through this, the catalogue's too."""
    with reaching(str(source), OTHERWISE):
        if isinstance(source, Path):
            return Shards(source, pattern, columns, enough)
        repo = list_repo(source, "dataset", revision)
        if not revision and not any(name.endswith(".parquet") for name in repo.sizes):
            repo = list_repo(source, "dataset", CONVERTED)
        return Shards(repo, pattern, columns, enough)
