"""Any dataset on the hub: a seeded draw of its rows, kept in the cache and then read as a user's file would be."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from steering.cache import cache_folder, put
from steering.datasets import Columns, Item, NotFetched, Settings, mapping
from steering.datasets.rows import make_row
from steering.datasets.shards import Shards, open_shards, stamps
from steering.errors import AccessError, InputError
from steering.hub import local_folder
from steering.identity import key

PATHS_SHOWN = 8
SPLIT_WORD = re.compile(r"(?<![a-z])(train|test|val|validation|dev)(?![a-z])")
IMAGE_NAME = re.compile(r"image|img|photo|picture|file_?name", re.IGNORECASE)
ROW = "row number"


def read(settings: Settings) -> list[Item]:
    name = settings.repo or ""
    folder = local_folder(name, settings.folder)
    origin = stamps(folder) if folder else name
    chosen = [settings.files, settings.columns, settings.size, settings.seed, *settings.kept]
    draw = key([origin, settings.revision, *chosen])
    copy = cache_folder() / "datasets" / f"hub-{draw:016x}.parquet"
    if not copy.exists():
        put(copy, _drawn(folder or name, settings))
    records = pq.read_table(copy).to_pylist()
    rows = [make_row(f"row {record[ROW]} of {name}", record.items()) for record in records]
    return mapping.items(rows, folder or Path(), replace(settings, columns={"id": [ROW], **settings.columns}))


def _drawn(source: Path | str, settings: Settings) -> bytes:
    """Return the drawn rows as a Parquet file."""
    test = int(settings.size * settings.test_share)
    most = settings.limit or settings.size
    sizes = {"train": min(settings.size - test, most), "test": min(test, most)}
    try:
        shards = open_shards(source, settings.revision, settings.files)
    except AccessError as error:
        raise NotFetched(sizes, None, error, has_images="image" in settings.columns) from error
    if settings.files == "*":
        _refuse_several_subsets(shards)
    used = _used(shards, settings)
    rows = sorted(np.random.default_rng(settings.seed).permutation(shards.rows)[: settings.size].tolist())
    if not settings.fetch and not isinstance(source, Path):
        has_images = any(_is_image(shards.schema, column) for column in used)
        raise NotFetched(sizes, shards.nbytes(rows, used), has_images=has_images)

    labels = _labels(shards.schema)
    for column in settings.columns.get("answer_index", []):
        labels.pop(column, None)
    records = [_named(row, labels) | {ROW: number} for number, row in shards.take(rows, used)]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(records), sink)
    return bytes(sink.getvalue())


def _refuse_several_subsets(shards: Shards) -> None:
    paths = sorted({group.path for group in shards.groups})
    subsets = {(Path(path).parent, *SPLIT_WORD.findall(path.lower())) for path in paths}
    if len(subsets) > 1:
        listed = ", ".join(paths[:: ceil(len(paths) / PATHS_SHOWN)])
        advice = f"choose with a pattern in 'files', from {listed}"
        raise InputError(f"{shards.name} has several subsets or splits; {advice}")


def _used(shards: Shards, settings: Settings) -> list[str]:
    """The dataset's own ids, splits, groups and prompts count only if they are mapped."""
    names = shards.schema.names
    columns: Columns = {"id": [], "split": [], "group": [], "system": [], "prefill": [], **settings.columns}
    sources = mapping.sources(names, columns, shards.name, settings.needs_answers)
    unused = next((name for name in names if _is_image(shards.schema, name) or IMAGE_NAME.search(name)), None)
    if unused and not sources["image"] and "image" not in settings.columns:
        raise InputError(f"the column '{unused}' may hold images: add 'columns: {{image: {unused}}}', or 'image: []'")
    wanted = {column for columns in sources.values() for column in columns} | set(settings.kept)
    if not sources["choices"]:  # These are read only so that `mapping` can say that they are ignored.
        wanted.update(filter(mapping.LIKE_A_CHOICES_COLUMN.fullmatch, map(str.lower, names)))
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
