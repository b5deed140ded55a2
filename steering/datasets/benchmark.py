"""A public benchmark: choose and split its rows as Gan et al. did, and keep a copy of only those."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from steering.cache import cache_folder, put
from steering.datasets import Item, NotFetched, Settings
from steering.datasets.pictures import Picture
from steering.datasets.shards import Shards, open_shards, stamps
from steering.errors import AccessError, InputError
from steering.hub import local_folder
from steering.identity import digest, key

SEED = 42
VERSION = 1  # Raise it when a benchmark's rows or wording change, to set aside the copies.


class Question(NamedTuple):
    id: object
    image: dict[str, Any]  # as Parquet holds it: {bytes, path}
    text: str
    answers: Sequence[object]
    choices: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Benchmark:
    name: str
    repos: tuple[str, ...]  # its hub id, and any that it had before
    files: str  # a pattern
    rows: int | None  # in those files, where that is known
    columns: tuple[str, ...]
    ask: Callable[[dict[str, Any], int], Question]  # a row, and its number
    splits: dict[str, int]  # how many of the chosen rows each gets, in order
    defaults: dict[str, Any] = field(default_factory=dict)  # for its entry in a job
    keep: tuple[str, Callable[[Any], bool]] | None = None  # a column, and which of its values to choose
    shuffled: bool = False  # Otherwise the first rows are chosen.
    revision: str | None = None
    optional_columns: tuple[str, ...] = ()  # that only some copies of it have

    def __call__(self, settings: Settings) -> list[Item]:
        folder = local_folder(settings.repo, settings.folder) if settings.repo else None
        origin = key(VERSION, self.name, stamps(folder) if folder else settings.repo, settings.revision, settings.limit)
        copy = cache_folder() / "datasets" / f"{self.name}-{origin:016x}.json"
        if not copy.exists():
            self._copy(folder or settings.repo, settings, copy)
        return [
            Item(name, (Picture(image, copy.with_name(image)),), text, tuple(answers), tuple(choices), split, where)
            for name, image, text, answers, choices, split, where in json.loads(copy.read_text())
        ]

    def _copy(self, source: Path | str | None, settings: Settings, copy: Path) -> None:
        sizes = {split: min(size, settings.limit or size) for split, size in self.splits.items()}
        try:
            shards = self._open(source, settings.revision)
            chosen = _choose(self, shards, settings.limit)
        except AccessError as error:
            raise NotFetched(sizes, None, error) from error
        columns = [*self.columns, *(name for name in self.optional_columns if name in shards.schema.names)]
        if not settings.fetch:
            raise NotFetched(sizes, 0 if isinstance(source, Path) else shards.nbytes(list(chosen), columns))

        records = {}
        for number, row in shards.take(list(chosen), columns):
            where = f"row {number} of {self.name}"
            try:
                asked = self.ask(row, number)
                image = digest(asked.image["bytes"])
            except (TypeError, LookupError, AttributeError) as error:
                raise InputError(f"{where} does not hold what was expected: {shards.name} has changed") from error
            put(copy.with_name(image), asked.image["bytes"])
            answers = [str(answer).strip() for answer in asked.answers]
            records[number] = [str(asked.id), image, asked.text, answers, asked.choices, chosen[number], where]
        put(copy, json.dumps([records[number] for number in chosen]).encode())

    def _open(self, source: Path | str | None, revision: str | None) -> Shards:
        """Open the source that the job names, or else the first of the benchmark's own that the hub serves."""
        enough = None if self.rows else sum(self.splits.values())
        if source:
            return open_shards(source, revision, self.files, self.columns, enough)
        refusals = []
        for repo in self.repos:
            try:
                return open_shards(repo, revision or self.revision, self.files, self.columns, enough)
            except AccessError as error:
                refusals.append(error)
        raise refusals[0]


@cache
def _choose(benchmark: Benchmark, shards: Shards, limit: int | None) -> dict[int, str]:
    """Return the split of each chosen row, by the row's number. This reads at most one small column."""
    if benchmark.rows and shards.rows != benchmark.rows:
        raise InputError(f"{shards.name} has {shards.rows:,} rows in {benchmark.files}, not {benchmark.rows:,}")
    rows = np.arange(shards.rows)
    size = sum(benchmark.splits.values())
    if benchmark.keep:
        column, is_kept = benchmark.keep
        rows = rows[[is_kept(value) for value in shards.column(column)]]
    if len(rows) < size:
        raise InputError(f"{shards.name} has {len(rows):,} rows for {benchmark.name}, not {size:,}")
    if benchmark.shuffled:
        rows = np.random.default_rng(SEED).permutation(rows)
    rows = rows[np.random.RandomState(SEED).permutation(size)]
    parts = np.split(rows, np.cumsum(list(benchmark.splits.values())))
    return {int(row): split for split, part in zip(benchmark.splits, parts, strict=False) for row in part[:limit]}
