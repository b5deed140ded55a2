"""The user's own questions, from a CSV, JSON or Parquet file."""

from steering.datasets import Item, Settings
from steering.datasets.mapping import items
from steering.datasets.rows import read_rows
from steering.errors import InputError


def read(settings: Settings) -> list[Item]:
    if settings.file is None:
        raise InputError("a dataset needs a 'file', a hub 'repo', or a 'source' that generates one")
    mapping = settings.columns
    answer = mapping.get("answer_index") or mapping.get("answer") or ["answer"]
    required = [name.lower() for name, *_ in (mapping.get("question") or ["question"], answer)]
    rows = read_rows(settings.file, required, ". The dataset's 'columns' can map other names")
    return items(rows, settings.file.parent, mapping, settings.seed)
