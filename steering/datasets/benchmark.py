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
from steering.datasets.shards import OTHERWISE, Shards, stamps
from steering.errors import AccessError, InputError
from steering.hub import list_repo, local_folder, reaching
from steering.identity import digest, key
from steering.pictures import Picture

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

    def __call__(self, settings: Settings) -> list[Item]:
        folder = local_folder(settings.repo, settings.folder) if settings.repo else None
        origin = key(VERSION, self.name, stamps(folder) if folder else settings.repo, settings.revision, settings.limit)
        copy = cache_folder() / "datasets" / f"{self.name}-{origin:016x}.json"
        if not copy.exists():
            sizes = {split: min(size, settings.limit or size) for split, size in self.splits.items()}
            try:
                shards, chosen = _survey(self, folder or settings.repo, settings.revision, settings.limit)
            except AccessError as error:
                raise NotFetched(sizes, None, error) from error
            if not settings.fetch:
                raise NotFetched(sizes, 0 if folder else shards.nbytes(list(chosen), self.columns))
            with reaching(shards.name, OTHERWISE):
                self._copy(shards, chosen, copy)
        return [
            Item(name, (Picture(image, copy.with_name(image)),), text, tuple(answers), tuple(choices), split, where)
            for name, image, text, answers, choices, split, where in json.loads(copy.read_text())
        ]

    def choose(self, shards: Shards, limit: int | None) -> dict[int, str]:
        """Return the split of each chosen row, by the row's number."""
        if self.rows and shards.rows != self.rows:
            raise InputError(f"{shards.name} has {shards.rows:,} rows in {self.files}, not {self.rows:,}")
        rows, size = np.arange(shards.rows), sum(self.splits.values())
        if self.keep:
            rows = rows[list(map(self.keep[1], shards.column(self.keep[0])))]
        if len(rows) < size:
            raise InputError(f"{shards.name} has {len(rows):,} rows for {self.name}, not {size:,}")
        if self.shuffled:
            rows = np.random.default_rng(SEED).permutation(rows)
        parts = np.split(rows[np.random.RandomState(SEED).permutation(size)], np.cumsum(list(self.splits.values())))
        return {int(row): split for split, part in zip(self.splits, parts, strict=False) for row in part[:limit]}

    def _copy(self, shards: Shards, chosen: dict[int, str], copy: Path) -> None:
        records = {}
        for number, row in shards.take(list(chosen), self.columns):
            where = f"row {number} of {self.name}"
            try:
                asked = self.ask(row, number)
                image = digest(asked.image["bytes"])
            except (TypeError, LookupError, AttributeError) as error:
                raise InputError(f"{where} does not hold what was expected: {shards.name} has changed") from error
            put(copy.with_name(image), asked.image["bytes"])
            answers = [str(answer).strip() for answer in asked.answers]
            records[number] = str(asked.id), image, asked.text, answers, asked.choices, chosen[number], where
        put(copy, json.dumps([records[number] for number in chosen]).encode())


@cache
def _survey(
    benchmark: Benchmark, source: Path | str | None, revision: str | None, limit: int | None
) -> tuple[Shards, dict[int, str]]:
    """Check the files and choose the rows, which takes their footers and at most one small column."""
    enough = None if benchmark.rows else sum(benchmark.splits.values())
    refusals = []
    for each in [source] if source else benchmark.repos:
        try:
            with reaching(str(each), OTHERWISE):
                pinned = revision or (None if source else benchmark.revision)
                place = each if isinstance(each, Path) else list_repo(each, "dataset", pinned)
                shards = Shards(place, benchmark.files, benchmark.columns, enough)
                return shards, benchmark.choose(shards, limit)
        except AccessError as error:
            refusals.append(error)
    raise refusals[0]
