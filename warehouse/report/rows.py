"""Rows of a view, and the ways in which tables and figures cut them up."""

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


def marks(entry: Row) -> str:
    tests = {"*": entry.p_value, SURVIVES: entry.p_holm}
    return "".join(mark for mark, p in tests.items() if p is not None and p < SIGNIFICANCE)


def with_gain(score: float | None, gain: float | None, stars: str = "") -> str:
    return MISSING if gain is None else f"{figure(score, '.1f')} ({figure(gain, '+.1f')}){stars}"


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
