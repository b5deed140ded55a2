"""The report as one HTML page, which needs no other file and runs no script."""

import json
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path

import duckdb
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from warehouse.display import Grid
from warehouse.report import verdicts
from warehouse.report.details import settings
from warehouse.report.figures import Picture, controls
from warehouse.report.rows import Row, fetch, grouped

CHANGES_SHOWN = 100  # fixed, and as many broken, for each result
CHANGES_OPEN = 3  # of each kind. The rest are folded away.
MOST_RESULTS_OPEN = 6
CHANGES = f"""
    FROM changes WHERE job = ? AND method != 'random'
    QUALIFY row_number() OVER (
        PARTITION BY study, dataset, model, cell_id, change ORDER BY abs(score - baseline_score) DESC, sample
    ) <= {CHANGES_SHOWN}
    ORDER BY change DESC, abs(score - baseline_score) DESC, length(sample), sample
"""
THUMBNAILS = (
    "SELECT image, jpeg FROM stored.thumbnails WHERE jpeg IS NOT NULL AND image IN (SELECT unnest(?::VARCHAR[]))"
)
MODELS = """
    SELECT list(study ORDER BY position) AS studies, resolved::VARCHAR AS resolved
    FROM studies WHERE job = ? GROUP BY resolved ORDER BY min(position)
"""
SOFTWARE = """
    SELECT DISTINCT library, version, hardware FROM stored.software JOIN stored.manifests USING (manifest)
    WHERE job = ? ORDER BY ALL
"""


def render(
    connection: duckdb.DuckDBPyConnection,
    job: str,
    entries: Sequence[Row],
    sections: dict[str, list[Grid]],
    pictures: Sequence[Picture],
) -> str:
    changes = fetch(connection, CHANGES, job)
    thumbnails = connection.execute(THUMBNAILS, [list({image for row in changes for image in row.images})]).fetchall()
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["base64"] = lambda data: b64encode(data).decode()
    environment.globals |= {"settings": settings, "grouped": grouped, "finding": verdicts.finding}
    results = [*verdicts.main_results(entries), *(entry for entry in entries if entry.kind == "similarity")]
    columns = verdicts.differing(results)
    versions = [(row.studies, json.loads(row.resolved)) for row in fetch(connection, MODELS, job)]
    return environment.get_template("page.html").render(
        job=job,
        entries=entries,
        sections=sections,
        results=[(verdicts.name(entry, columns), entry) for entry in results],
        opening_pictures=[picture for picture in pictures if picture.name == controls.NAME],
        pictures=[picture for picture in pictures if picture.name != controls.NAME],
        changes_open=CHANGES_OPEN if len(results) <= MOST_RESULTS_OPEN else 0,
        changes=grouped(changes, "study", "model", "dataset", "cell_id"),
        changes_shown=CHANGES_SHOWN,
        thumbnails=sorted(thumbnails),
        versions=[
            (studies, resolved, json.dumps(resolved, indent=2, ensure_ascii=False)) for studies, resolved in versions
        ],
        software=fetch(connection, SOFTWARE, job),
    )
