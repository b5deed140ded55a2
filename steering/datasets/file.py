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
    question = mapping.get("question") or ["question"]
    required = [question[0], answer[0]] if settings.needs_answers else [question[0]]
    advice = ". The dataset's 'columns' can map other names"
    rows = read_rows(settings.file, [name.lower() for name in required], advice)
    return items(rows, settings.file.parent, settings)
