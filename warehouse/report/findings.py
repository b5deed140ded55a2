"""Tables of warnings, and for the studies that choose no cell: knock-out, colour and SAE features."""

from collections.abc import Iterator

import duckdb

from warehouse import status
from warehouse.display import Grid, figure
from warehouse.report.rows import fetch, grouped, measure

KNOCKOUT = """
    FROM knockout JOIN (
        SELECT job, study, model, dataset, any_value(metric) AS metric, count(*) AS size
        FROM stored.samples JOIN studies USING (manifest) WHERE split = 'train' GROUP BY ALL
    ) USING (job, study, model, dataset)
    WHERE job = ? ORDER BY study, model, dataset, layer
"""
COLOUR = """
    SELECT study, model, sample, dataset, layer, alpha, reply,
        map_from_entries(list((word, probability) ORDER BY word)) AS chances
    FROM probabilities WHERE job = ? GROUP BY ALL ORDER BY study, model, dataset, layer NULLS FIRST, alpha
"""
FEATURES = "FROM sae_layers WHERE job = ? ORDER BY study, model, layer, concept"


def warnings(connection: duckdb.DuckDBPyConnection, job: str) -> Iterator[Grid]:
    missing = status.omissions(connection, job)
    if missing.rows:
        yield missing
    shared = fetch(connection, "FROM shared_images WHERE job = ? ORDER BY dataset", job)
    if shared:
        rows = [[row.dataset, f"{row.shared:,}"] for row in shared]
        caption = "A cell was chosen on these images, so its test gain may not carry over to new ones."
        yield Grid(
            ("dataset", "images"), rows, "Test images that also appear in train or validation", caption, name="shared"
        )


def tables(connection: duckdb.DuckDBPyConnection, job: str) -> Iterator[Grid]:
    knocked_out = grouped(fetch(connection, KNOCKOUT, job), "study", "model", "dataset")
    for (study, model, dataset), rows in knocked_out.items():
        layers = [row.layer for row in rows if row.suggested]
        advice = f"suggests layers {layers[0]}..{layers[-1]}" if layers else "suggests no layers"
        body = [*([str(r.layer), figure(r.score, ".1f")] for r in rows), ["never", figure(rows[0].baseline, ".1f")]]
        title = f"{study}: {model} on {dataset} (train) {advice}"
        caption = f"Train scores ({measure(rows[0].metric)}, n = {rows[0].size:,}). Nothing here is tested."
        yield Grid(("image hidden after layer", "score"), body, title, caption, name=f"{study}-{model}-{dataset}")

    for (model, trial), rows in grouped(fetch(connection, COLOUR, job), "model", "dataset").items():
        header = "layer", "alpha", "reply", *(f"P({word})" for word in rows[0].chances)
        body = [
            [figure(r.layer, absent=""), figure(r.alpha or 0, "g"), r.reply, *(f"{p:.2f}" for p in r.chances.values())]
            for r in rows
        ]
        caption = "The probability that the reply to one picture opens with each word. Nothing here is tested."
        yield Grid(header, body, f"{trial}: {model}", caption, name=f"{trial}-{model}")

    for (study, model), rows in grouped(fetch(connection, FEATURES, job), "study", "model").items():
        concepts = sorted(grouped(rows, "concept"))
        counts = {
            (r.layer, r.concept): "unjudged" if r.kept is None else f"{r.kept or 'none'} of {r.candidates}"
            for r in rows
        }
        body = [[str(n), *(counts.get((n, concept), "") for concept in concepts)] for n in grouped(rows, "layer")]
        title = f"{study}: SAE features kept for {model}"
        yield Grid(("layer", *concepts), body, title, name=f"{study}-{model}-features")
