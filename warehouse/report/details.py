"""Each result in full: the cell that was chosen, its statistics, and reasons to doubt it."""

import json
from collections.abc import Callable, Iterator, Sequence

from warehouse.display import Grid, figure
from warehouse.report.rows import Row, grouped, marks, stars_caption

SETTINGS_SHOWN = 36  # characters
CHECKS = (
    "train: the gain on the split that chose the cell. drop: the gain on train minus the gain on test. random: the "
    "mean gain of random vectors under the same search. tried: how many cells have ever seen this test split. "
    "unparsed: the percent of replies that could not be read, with the baseline's in brackets. format: the part of "
    "the gain that comes from replies which were unparsed before."
)
Columns = dict[str, Callable[[Row], str]]


def settings(entry: Row, longest: int = SETTINGS_SHOWN) -> str:
    given = json.loads(entry.params or "{}") if entry.method not in ("random", "in_context") else {}
    text = given.get("instruction") or ", ".join(f"{name} {value}" for name, value in given.items())
    return text if len(text) <= longest else text[: longest - 1] + "\u2026"


def _signed(column: str) -> Callable[[Row], str]:
    return lambda entry: figure(getattr(entry, column), "+.1f")


NAMES: Columns = {
    "model": lambda e: e.model,
    "dataset": lambda e: e.dataset,
    "concept": lambda e: e.concept,
    "method": lambda e: e.variant,
    "target": lambda e: e.target or "",
}
CHOSEN: Columns = {
    "layer": lambda e: figure(e.layer, absent=""),
    "alpha": lambda e: figure(e.alpha, "g", absent=""),
    "gain": lambda e: _signed("gain")(e) + marks(e),
    "95% interval": lambda e: "-" if e.ci_low is None else f"{_signed('ci_low')(e)} to {_signed('ci_high')(e)}",
    "p": lambda e: figure(e.p_value, ".2g"),
    "exact p": lambda e: figure(e.p_exact, ".2g") if e.test == "bootstrap" else "",
    "Holm p": lambda e: figure(e.p_holm, ".2g"),
    "settings": settings,
}
DOUBTS: Columns = {
    "gain": _signed("gain"),
    "train": _signed("tuning_gain"),
    "drop": _signed("drop"),
    "random": _signed("control_gain"),
    "tried": lambda e: figure(e.cells_tried),
    "unparsed": lambda e: "-" if e.gain is None else f"{e.unparsed_rate:.0f} ({e.baseline_unparsed_rate:.0f})",
    "format": _signed("format_gain"),
    "recall": lambda e: "" if e.recall is None else f"{e.recall:.0f} ({figure(e.baseline_recall, '.0f')})",
}


def tables(entries: Sequence[Row]) -> Iterator[Grid]:
    for study, own in grouped(entries, "study").items():
        # What all rows share goes into the title.
        shared = [column for column in ("model", "dataset", "concept") if len(grouped(own, column)) == 1]
        words = {"model": " {}", "dataset": " on {}", "concept": " for {}"}
        subject = "".join(words[column].format(getattr(own[0], column)) for column in shared)
        size = f" (n = {own[0].size})" if len(grouped(own, "size")) == 1 else ""
        names = {name: column for name, column in NAMES.items() if name not in shared}
        if len(grouped(own, "dataset", "concept")) == len(grouped(own, "dataset")):  # Each dataset has its own.
            names.pop("concept", None)
        yield _grid(own, names | CHOSEN, f"{study}:{subject}{size}, chosen cells", stars_caption(own), f"{study}-cells")
        yield _grid(own, names | DOUBTS, f"{study}:{subject}{size}, checks", CHECKS, f"{study}-checks")


def _grid(entries: Sequence[Row], columns: Columns, title: str, caption: str, name: str) -> Grid:
    texts = {heading: list(map(column, entries)) for heading, column in columns.items()}
    filled = {heading: column for heading, column in texts.items() if any(column)}
    places = [(entry.model, entry.dataset) for entry in entries]
    rules = [number for number in range(1, len(places)) if places[number] != places[number - 1]]
    rows = list(zip(*filled.values(), strict=True))
    return Grid(
        [*filled], rows, title.replace(":,", ":"), caption, rules=rules if len(rules) < len(rows) / 2 else (), name=name
    )
