"""The user's own questions, from a CSV, JSON Lines or Parquet file."""

from steering.datasets import Item, Settings
from steering.datasets.mapping import items
from steering.errors import InputError
from steering.rows import read_rows


def read(settings: Settings) -> list[Item]:
    if settings.file is None:
        raise InputError("a dataset needs a 'file', a hub 'repo', or a 'source' that generates one")
    mapping = settings.columns
    answer = mapping.get("answer_index") or mapping.get("answer") or ["answer"]
    rows = read_rows(settings.file, [(mapping.get("question") or ["question"])[0].lower(), answer[0].lower()])
    return items(rows, settings.file.parent, mapping, settings.seed)
