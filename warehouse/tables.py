"""A job's tables of results."""

import json
from collections.abc import Sequence
from itertools import groupby

import duckdb

from warehouse.display import Grid, escape, figure

SIGNIFICANCE = 0.05
CAPTION = (
    "Cells were chosen on the train or validation split; scores are on the test split.\n"
    f"* marks p < {SIGNIFICANCE} in a one-sided exact sign test against the baseline (McNemar's, for right and wrong)."
)
HEADER = ("method", "target", "layer", "alpha", "score", "gain", "fixed", "broken", "p")
SETTINGS_SHOWN = 40  # characters
RESULTS = """
    SELECT study, model, dataset, concept, tuned_on, size, search, baseline,
           params, method, target, layer, alpha, score, gain, fixed, broken, p_value
    FROM results WHERE job = ? ORDER BY study, model, dataset, concept, method, params, target
"""


def results(connection: duckdb.DuckDBPyConnection, job: str) -> list[Grid]:
    """Return a table for each study, model, dataset and concept. What is missing reads "-"."""
    grids = []
    for heading, group in groupby(connection.execute(RESULTS, [job]).fetchall(), lambda row: row[:8]):
        study, model, dataset, concept, tuned_on, size, search, baseline = heading
        rows = [["baseline", "", "", "", figure(baseline, ".1f"), "", "", "", "", ""]]
        for params, method, target, layer, alpha, score, gain, fixed, broken, p in (row[8:] for row in group):
            star = "*" if p is not None and p < SIGNIFICANCE else " "
            cell = method, target or "", figure(layer, absent=""), figure(alpha, "g", absent="")
            figures = figure(score, ".1f"), figure(gain, "+.1f") + star, figure(fixed), figure(broken)
            rows.append([*cell, *figures, figure(p, ".3g"), _settings(params)])
        notes = f", tuned on {tuned_on}" * (tuned_on != dataset) + ", approximate search" * (search == "halving")
        header = (*HEADER, "settings") if any(row[-1] for row in rows) else HEADER
        title = f"{study}: {model} on {dataset}, for {concept} (n = {size}{notes})"
        grids.append(Grid(header, [row[: len(header)] for row in rows], title))
    return grids


def _settings(params: str) -> str:
    given = json.loads(params)
    text = given.get("instruction") or ", ".join(f"{name} {value}" for name, value in given.items())
    return text if len(text) <= SETTINGS_SHOWN else text[: SETTINGS_SHOWN - 1] + "\u2026"


def markdown(job: str, grids: Sequence[Grid], caption: str = CAPTION) -> str:
    caption = "\n".join(map(escape, caption.splitlines()))
    return "\n".join([f"# {escape(job)}\n", *(grid.markdown() for grid in grids), f"{caption}\n"])
