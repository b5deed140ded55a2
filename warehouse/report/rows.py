"""Rows of a view, and the ways in which tables and figures cut them up."""

import json
from collections.abc import Iterable, Sequence
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import duckdb

from warehouse.display import figure

Row = SimpleNamespace
SIGNIFICANCE = 0.05
MISSING = "missing"
SURVIVES = "\u2020"
MEASURES = {
    **dict.fromkeys(("choice", "number", "exact", "opening"), "% right"),
    "relaxed": "% right within 5%",
    "vqa": "VQA accuracy",
    "anls": "100 \u00d7 ANLS",
    "cider": "100 \u00d7 CIDEr-D",
    "chair": "% of captions with no false object",
    "likelihood": "% probability of the right option",
    "judge": "the judge's grade out of 100",
}
TESTS = {
    "exact": "exact paired (McNemar) test",
    "permutation": "paired permutation test",
    "bootstrap": "paired bootstrap",
}


def fetch(connection: duckdb.DuckDBPyConnection, query: str, job: str) -> list[Row]:
    cursor = connection.execute(query, [job])
    names = [name for name, *_ in cursor.description]
    return [Row(**dict(zip(names, values, strict=True))) for values in cursor.fetchall()]


def grouped(rows: Iterable[Row], *columns: str) -> dict[Any, list[Row]]:
    """Groups come in the order in which they first appear."""
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(attrgetter(*columns)(row), []).append(row)
    return groups


def in_words(params: str | None) -> str:
    """Spell out a cell's params, which are stored as JSON."""
    given = json.loads(params or "{}")
    words = [name if value is True else f"{name} {value}" for name, value in given.items()]
    return str(given.get("instruction") or ", ".join(words))


def marks(entry: Row) -> str:
    tests = {"*": entry.p_value, SURVIVES: entry.p_holm}
    return "".join(mark for mark, p in tests.items() if p is not None and p < SIGNIFICANCE)


def with_gain(score: float | None, gain: float | None, stars: str = "") -> str:
    return MISSING if gain is None else f"{figure(score, '.1f')} ({figure(gain, '+.1f')}){stars}"


def scores_caption(entries: Sequence[Row]) -> str:
    """Name the metric and the number of test samples of each dataset."""
    datasets: dict[str, list[str]] = {}
    for metric, size, dataset in grouped(entries, "metric", "size", "dataset"):
        datasets.setdefault(f"{measure(metric)}, n = {size:,}", []).append(dataset)
    parts = [f"{', '.join(names)}: {about}" if len(datasets) > 1 else about for about, names in datasets.items()]
    dtypes = " and ".join(sorted({entry.dtype for entry in entries if entry.dtype}))
    return f"Test scores in {dtypes} ({'; '.join(parts)})."


def measure(metric: str) -> str:
    return MEASURES.get(metric, f"100 \u00d7 {metric.rpartition(':')[2]}")


def stars_caption(entries: Sequence[Row]) -> str:
    searches = " or ".join(sorted({entry.search for entry in entries} - {None, "none"}))
    chosen = f" Chosen by {searches} search." if searches else ""
    used = {entry.test for entry in entries if entry.p_value is not None}
    if not used:
        return f"Nothing has been tested yet.{chosen}"
    tests = " or ".join(name for test, name in TESTS.items() if test in used)
    strict = "the exact or permutation test and " if "bootstrap" in used else ""
    is_grouped = any(entry.groups and entry.groups < entry.size for entry in entries)
    unit = " Samples that share an image, a group or a question count as one." if is_grouped else ""
    return (
        f"* p < {SIGNIFICANCE} against the baseline, in a one-sided {tests}. "
        f"{SURVIVES} Survives {strict}Holm's correction over the table.{unit}{chosen}"
    )
