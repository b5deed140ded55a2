"""Any dataset on the hub: a seeded draw of its rows, kept in the cache and then read as a user's file would be."""

import json
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from steering.cache import cache_folder, put
from steering.datasets import Item, NotFetched, Settings, mapping
from steering.datasets.shards import OTHERWISE, Shards, stamps
from steering.errors import AccessError, InputError
from steering.hub import Repo, list_repo, local_folder, reaching
from steering.identity import key
from steering.rows import make_row

CONVERTED = "refs/convert/parquet"  # where the hub keeps a Parquet copy of a dataset in another format
SPLIT_WORD = re.compile(r"(?<![a-z])(train|test|val|validation|dev)(?![a-z])")
IMAGE_NAME = re.compile(r"image|img|photo|picture|file_?name", re.IGNORECASE)
ROW = "row number"


def read(settings: Settings) -> list[Item]:
    name = settings.repo or ""
    folder = local_folder(name, settings.folder)
    chosen = settings.revision, settings.files, settings.columns, settings.size, settings.seed
    origin = stamps(folder) if folder else name, *chosen
    if not (copy := cache_folder() / "datasets" / f"hub-{key(origin):016x}.parquet").exists():
        _copy(folder or name, settings, copy)
    records = pq.read_table(copy).to_pylist()
    rows = [make_row(f"row {record[ROW]} of {name}", record.items()) for record in records]
    return mapping.items(rows, folder or Path(), {"id": [ROW], **settings.columns}, settings.seed)


def _copy(source: Path | str, settings: Settings, copy: Path) -> None:
    test, most = settings.size // mapping.TEST_ONE_IN, settings.limit or settings.size
    sizes = {"train": min(settings.size - test, most), "test": min(test, most)}
    try:
        shards = _shards(source, settings.revision, settings.files)
    except AccessError as error:
        raise NotFetched(sizes, None, error, has_images="image" in settings.columns) from error
    used = _used(shards, settings)
    rows = sorted(np.random.default_rng(settings.seed).permutation(shards.rows)[: settings.size].tolist())
    if not settings.fetch and not isinstance(source, Path):
        raise NotFetched(sizes, shards.nbytes(rows, used), has_images=any(_is_image(shards.schema, c) for c in used))
    labels, sink = _labels(shards.schema), pa.BufferOutputStream()
    for column in settings.columns.get("answer_index", []):
        labels.pop(column, None)
    with reaching(shards.name, OTHERWISE):
        records = [_named(row, labels) | {ROW: number} for number, row in shards.take(rows, used)]
    pq.write_table(pa.Table.from_pylist(records), sink)
    put(copy, sink.getvalue().to_pybytes())


@cache
def _shards(source: Path | str, revision: str | None, pattern: str) -> Shards:
    with reaching(str(source), OTHERWISE):
        place: Path | Repo = source if isinstance(source, Path) else list_repo(source, "dataset", revision)
        if isinstance(place, Repo) and not revision and not any(name.endswith(".parquet") for name in place.sizes):
            place = list_repo(place.id, "dataset", CONVERTED)
        shards = Shards(place, pattern, (), None)
    paths = sorted({group.path for group in shards.groups})
    if pattern == "*" and len({(Path(path).parent, *SPLIT_WORD.findall(path.lower())) for path in paths}) > 1:
        listed = ", ".join(paths[:: -(-len(paths) // 8)])
        raise InputError(
            f"{shards.name} has several subsets or splits; choose with a pattern in 'files', from {listed}"
        )
    return shards


def _used(shards: Shards, settings: Settings) -> list[str]:
    """The dataset's own ids and splits count only if they are mapped: often each is the same in many rows."""
    names = shards.schema.names
    sources = mapping.sources(names, {"id": [], "split": [], **settings.columns}, shards.name)
    unused = next((name for name in names if _is_image(shards.schema, name) or IMAGE_NAME.search(name)), None)
    if unused and not sources["image"] and "image" not in settings.columns:
        raise InputError(f"the column '{unused}' may hold images: add 'columns: {{image: {unused}}}', or 'image: []'")
    wanted = {column for columns in sources.values() for column in columns}
    return [name for name in names if name.strip().lower() in wanted]


def _is_image(schema: pa.Schema, name: str) -> bool:
    return "binary" in str(schema.field(name).type)


def _labels(schema: pa.Schema) -> dict[str, list[str]]:
    """The hub stores a class as its number, and the names in the file's metadata."""
    with suppress(LookupError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: each["names"] for name, each in features.items() if "names" in each}
    return {}


def _named(row: dict[str, Any], labels: dict[str, list[str]]) -> dict[str, Any]:
    return row | {name: dict(enumerate(names)).get(row[name]) for name, names in labels.items() if name in row}
