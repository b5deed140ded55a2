"""Tables for the studies that choose no cell: knock-out, colour and SAE features."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import duckdb

from warehouse.display import Grid, figure

KNOCKOUT = """
    SELECT study, model, dataset, baseline, layer, score, suggested FROM knockout WHERE job = ? ORDER BY ALL
"""
COLOUR = """
    SELECT study, model, sample, dataset, layer, alpha, reply, map_from_entries(list((word, probability) ORDER BY word))
    FROM probabilities WHERE job = ? GROUP BY ALL ORDER BY study, model, dataset, layer NULLS FIRST, alpha
"""
FEATURES = "SELECT study, model, layer, concept, kept, candidates FROM sae_layers WHERE job = ? ORDER BY ALL"


def tables(connection: duckdb.DuckDBPyConnection, job: str) -> Iterator[Grid]:
    def grouped(query: str, keys: int) -> Iterator[tuple[tuple[Any, ...], list[tuple[Any, ...]]]]:
        for heading, rows in groupby(connection.execute(query, [job]).fetchall(), lambda row: row[:keys]):
            yield heading, [row[keys:] for row in rows]

    for (study, model, dataset, baseline), rows in grouped(KNOCKOUT, 4):
        layers = [layer for layer, _, suggested in rows if suggested]
        advice = f"suggests layers {layers[0]}..{layers[-1]}" if layers else "suggests no layers"
        body = [*([str(layer), figure(score, ".1f")] for layer, score, _ in rows), ["never", figure(baseline, ".1f")]]
        yield Grid(
            ("image hidden after layer", "score"),
            body,
            f"{study}: {model} on {dataset} (train) {advice}",
            name=f"{study}-{model}-{dataset}",
        )

    for (_, model, _, trial), rows in grouped(COLOUR, 4):
        body = [
            [figure(layer, absent=""), figure(alpha or 0, "g"), reply, *(f"{p:.2f}" for p in chances.values())]
            for layer, alpha, reply, chances in rows
        ]
        yield Grid(
            ("layer", "alpha", "reply", *(f"P({word})" for word in rows[0][3])),
            body,
            f"{trial}: {model}",
            name=f"{trial}-{model}",
        )

    for (study, model), rows in grouped(FEATURES, 2):
        concepts = sorted({concept for _, concept, *_ in rows})
        counts = {(n, c): "unjudged" if kept is None else f"{kept or 'none'} of {total}" for n, c, kept, total in rows}
        body = [[str(n), *(counts.get((n, c), "") for c in concepts)] for n in sorted({row[0] for row in rows})]
        yield Grid(
            ("layer", *concepts), body, f"{study}: SAE features kept for {model}", name=f"{study}-{model}-features"
        )
