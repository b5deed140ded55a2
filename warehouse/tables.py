"""A job's tables of results."""

from collections.abc import Sequence
from itertools import groupby

import duckdb

from warehouse.display import Grid, escape

SIGNIFICANCE = 0.05
CAPTION = (
    "Layer and alpha were chosen on the train split; scores are on the test split.\n"
    f"* marks p < {SIGNIFICANCE} in a one-sided exact paired (McNemar) test against the baseline."
)
HEADER = ("method", "target", "layer", "alpha", "score", "gain", "fixed", "broken", "p")
RESULTS = """
    SELECT study, model, dataset, concept, size, search, baseline,
           method, target, layer, alpha, score, gain, fixed, broken, p_value
    FROM results WHERE job = ? ORDER BY study, model, dataset, concept, method, target
"""


def results(connection: duckdb.DuckDBPyConnection, job: str) -> list[Grid]:
    """Return a table for each study, model, dataset and concept. What is missing reads "-"."""
    grids = []
    for heading, group in groupby(connection.execute(RESULTS, [job]).fetchall(), lambda row: row[:7]):
        study, model, dataset, concept, size, search, baseline = heading
        rows = [["baseline", "", "", "", _figure(baseline, ".1f"), "", "", "", ""]]
        for method, target, layer, alpha, score, gain, fixed, broken, p in (row[7:] for row in group):
            star = "*" if p is not None and p < SIGNIFICANCE else " "
            figures = _figure(score, ".1f"), _figure(gain, "+.1f") + star, _figure(fixed), _figure(broken)
            rows.append([method, target, str(layer), f"{alpha:g}", *figures, _figure(p, ".3g")])
        note = ", approximate search" if search == "halving" else ""
        grids.append(Grid(HEADER, rows, f"{study}: {model} on {dataset}, steered by {concept} (n = {size}{note})"))
    return grids


def markdown(job: str, grids: Sequence[Grid]) -> str:
    caption = "\n".join(map(escape, CAPTION.splitlines()))
    return "\n".join([f"# {escape(job)}\n", *(grid.markdown() for grid in grids), f"{caption}\n"])


def _figure(value: float | None, style: str = "") -> str:
    return "-" if value is None else format(value, style)
