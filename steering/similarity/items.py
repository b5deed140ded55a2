"""Items with a true kind and size, and people's own spaces for them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from steering.datasets.rows import Row, read_rows
from steering.errors import InputError

# The Round Things of Giallanza et al., with their diameters in inches.
ROUND_THINGS = Path(__file__).with_name("round_things.csv")
FEWEST = 6
MOST = 200
DIMENSIONS = ("size", "kind")
HUMAN_COLUMNS = {"size": ("sz1", "sz2"), "kind": ("knd1", "knd2")}

Space = NDArray[np.float64]  # [items, dimensions]


@dataclass(frozen=True)
class Thing:
    name: str
    kind: str
    size: float


def _name(row: Row) -> str:
    return " ".join(row.text("item").replace("_", " ").split())


def _number(row: Row, column: str) -> float:
    try:
        value = float(row.text(column))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise row.error(f"'{column}' must be a plain number such as 2.5, not '{row.text(column)}'")
    return value


def _by_name(rows: Sequence[Row]) -> dict[str, Row]:
    named: dict[str, Row] = {}
    for row in rows:
        first = named.setdefault(_name(row).casefold(), row)
        if first is not row:
            raise row.error(f"the item '{_name(row)}' is also at {first.where}")
    return named


def read_things(path: Path) -> list[Thing]:
    """In the order of their names, so that sorting the file changes no triplet."""
    things = []
    for _, row in sorted(_by_name(read_rows(path, ("item", "kind", "size"))).items()):
        name = _name(row)
        if set(name) & set(",+?"):
            raise row.error(f"'{name}' holds a comma, plus or question mark, which the prompts use to part items")
        size = _number(row, "size")
        if size <= 0:
            raise row.error("a size must be above zero")
        things.append(Thing(name, row.text("kind").casefold(), size))
    if not FEWEST <= len(things) <= MOST:
        raise InputError(f"{path}: expected {FEWEST} to {MOST} items, not {len(things)}")
    return things


def true_spaces(things: Sequence[Thing], size_rule: str) -> dict[str, Space]:
    sizes = np.array([[thing.size] for thing in things])
    kinds = np.array([thing.kind for thing in things])
    return {"size": np.log(sizes) if size_rule == "log" else sizes, "kind": 1.0 * (kinds[:, None] == np.unique(kinds))}


def human_spaces(path: Path, things: Sequence[Thing]) -> dict[str, Space]:
    rows = _by_name(read_rows(path, ("item", *HUMAN_COLUMNS["size"], *HUMAN_COLUMNS["kind"])))
    absent = [thing.name for thing in things if thing.name.casefold() not in rows]
    if absent:
        raise InputError(f"{path} has no row for: {', '.join(absent)}")
    ordered = [rows[thing.name.casefold()] for thing in things]
    return {
        d: np.array([[_number(row, c) for c in columns] for row in ordered]) for d, columns in HUMAN_COLUMNS.items()
    }
