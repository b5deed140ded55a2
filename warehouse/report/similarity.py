"""The similarity study's tables: accuracy by method and dimension, and how each embedding aligns."""

from collections.abc import Iterator, Sequence

import duckdb

from warehouse.display import Grid, figure
from warehouse.report.rows import MISSING, Row, fetch, grouped, marks, stars_caption

ACCURACY = (
    "Percent right of all triplets, and of those on which size and kind conflict. A reply that names neither option, "
    "or both, is unparsed and counts as wrong. The baseline is the bare triplet."
)
ALIGNMENT = (
    "Squared Procrustes correlations, with 95% bootstrap intervals. Held out: the percent of unseen judgments that the "
    "fit predicts. A condition with fewer judgments than items is not embedded."
)


def accuracies(connection: duckdb.DuckDBPyConnection, job: str, entries: Sequence[Row]) -> Iterator[Grid]:
    for (study, model), own in grouped((e for e in entries if e.kind == "similarity"), "study", "model").items():
        found = grouped(fetch(connection, "FROM similarity WHERE job = ?", job), "study", "model", "concept", "variant")
        stars = grouped(own, "concept", "variant")
        dimensions = [*grouped(own, "concept")]
        rows = []
        for variant in ["baseline", *grouped(own, "variant")]:
            row = [variant]
            rows.append(row)
            for dimension in dimensions:
                [r] = found.get((study, model, dimension, variant), [None])
                if r is None or r.score is None:
                    row += ["", MISSING, "-", "-"]
                else:
                    score = f"{r.score:.1f}" + "".join(map(marks, stars.get((dimension, variant), [])))
                    row += [figure(r.layer, absent=""), score, figure(r.conflict_score, ".1f"), str(r.unparsed)]
        header = ["layer", "all", "conflict", "unparsed"] * 2
        groups = [d for d in dimensions for _ in range(4)]
        title = f"{study}: accuracy of {model} (n = {own[0].size})"
        caption = f"{ACCURACY} {stars_caption(own)}"
        yield Grid(["method", *header], rows, title, caption, ["", *groups], name=f"{study}-{model}-accuracy")


def alignments(connection: duckdb.DuckDBPyConnection, job: str) -> Iterator[Grid]:
    aligned = fetch(connection, "FROM alignments WHERE job = ? AND is_reference ORDER BY other_position", job)
    for (study, model), fits in grouped(
        fetch(connection, "FROM fits WHERE job = ? ORDER BY position", job), "study", "model"
    ).items():
        own = [row for row in aligned if row.study == study]
        spaces = [*grouped(own, "other")]
        r2 = {(r.condition, r.other): f"{r.r2:.2f} ({r.ci_low:.2f}-{r.ci_high:.2f})" for r in own}
        rows = [
            [
                *(fit.condition.removeprefix(f"{model} "), str(fit.judgments), figure(fit.held_out_accuracy, ".0f")),
                *(r2.get((fit.condition, space), "-") for space in spaces),
            ]
            for fit in fits
        ]
        header = ["condition", "judgments", "held out", *spaces]
        yield Grid(header, rows, f"{study}: embeddings of {model}", ALIGNMENT, name=f"{study}-{model}-alignment")
