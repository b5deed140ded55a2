"""The report's figures, each drawn from one view. Colours are safe for colour-blind readers."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import duckdb
import matplotlib
from matplotlib.figure import Figure

from warehouse.report.figures import similarity
from warehouse.report.figures.controls import gains_beside_controls
from warehouse.report.figures.curves import doses, feature_counts, knockouts, projections
from warehouse.report.figures.gains import heat_maps, matrices
from warehouse.report.rows import Row, fetch
from warehouse.report.verdicts import main_results

STYLE: Any = {
    "text.parse_math": False,  # A user's $ is a $.
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    files: dict[str, bytes]  # by format
    width: int  # on a screen, in pixels


def draw(connection: duckdb.DuckDBPyConnection, job: str, entries: Sequence[Row]) -> list[Picture]:
    def rows(view: str, order: str) -> list[Row]:
        return fetch(connection, f"FROM {view} job = ? ORDER BY {order}", job)

    judged = rows("similarity WHERE", "position")
    aligned = rows("alignments WHERE", "position, other_position")
    fits = rows("fits WHERE", "position")
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        kinds = [
            gains_beside_controls(main_results(entries)),
            heat_maps(
                rows(
                    "heat_map WHERE search = 'full' AND", "study, model, dataset, concept, method, params, target DESC"
                ),
                entries,
            ),
            matrices(entries),
            similarity.accuracies(judged),
            similarity.procrustes(aligned),
            similarity.embeddings(rows("embeddings WHERE", "position, item")),
            similarity.variances(fits),
            similarity.shots(judged, fits, aligned),
            knockouts(rows("knockout WHERE", "ALL")),
            doses(rows("probabilities WHERE", "study, model, dataset, layer, word, alpha")),
            projections(rows("projections WHERE", "ALL")),
            feature_counts(
                rows("sae_layers SEMI JOIN (FROM studies WHERE kind = 'features') USING (job, study) WHERE", "ALL")
            ),
        ]
        return [
            Picture(name, caption, _saved(figure), round(100 * figure.get_figwidth()))
            for kind in kinds
            for name, caption, figure in kind
        ]


def _saved(figure: Figure) -> dict[str, bytes]:
    files = {}
    for kind, metadata in [("png", {}), ("pdf", {"CreationDate": None})]:
        buffer = io.BytesIO()
        figure.savefig(buffer, format=kind, dpi=150, metadata=metadata)
        figure.set_layout_engine("none")  # It is laid out now, and that takes as long as drawing.
        files[kind] = buffer.getvalue()
    return files
