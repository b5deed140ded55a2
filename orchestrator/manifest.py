"""Tell the warehouse what a job asks for, and which cells it chose."""

import json
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from orchestrator.plan import Plan
from orchestrator.stage import Choice, Slot, Stage
from orchestrator.sweep import now
from steering.errors import SampleError
from steering.identity import key
from steering.pictures import Picture
from steering.samples import Sample
from warehouse.writer import Writer

CHOSEN = """
    SELECT cell, selected_on, tuned_on FROM requests
    WHERE is_current AND selected_on IS NOT NULL
        AND (manifest, study, model, dataset, split) = ($manifest, $study, $model, $dataset, $split)
"""


def declare(plan: Plan, writer: Writer) -> int:
    """Make the plan its job's latest manifest, unless it already is, and return the manifest's number."""
    cells = [stage.labels | cell.labels | {"search": stage.search} for stage in plan.stages for cell in stage.cells]
    splits = {(stage.subject.name, stage.dataset, stage.split): stage for stage in plan.stages}.values()
    samples = [stage.labels | _columns(sample) for stage in splits for sample in stage.samples]
    readings = [vars(reading) | {"recipe": reading.recipe.file_name} for reading in plan.readings]
    digest = key("manifest", plan.resolved, plan.is_whole, cells, samples, readings)
    with writer.read() as connection:
        latest = connection.execute("SELECT manifest, digest FROM jobs WHERE job = ?", [plan.name]).fetchall()
        if latest and latest[0][1] == digest:
            return int(latest[0][0])
        seen = {image for (image,) in connection.sql("SELECT image FROM stored.thumbnails").fetchall()}

    manifest = max(time.time_ns(), latest[0][0] + 1 if latest else 0)
    pictures = {p for stage in splits for sample in stage.samples for p in sample.pictures if p.digest not in seen}
    with ThreadPoolExecutor() as pool:
        writer.add_rows("thumbnails", list(pool.map(_thumbnail, pictures)))
    slots = [_slot(plan, *each) for each in enumerate(s for e in plan.experiments for s in e.slots)]
    asked = {"cells": cells, "samples": samples, "readings": readings, "slots": slots}
    for relation, rows in (asked | {"studies": [_study(plan, name) for name in plan.studies]}).items():
        writer.add_rows(relation, [row | {"manifest": manifest} for row in rows])
    job = {"job": plan.name, "digest": digest, "submitted_at": now(), "resolved": json.dumps(plan.resolved)}
    writer.add_rows("manifests", [job | {"manifest": manifest, "is_whole": plan.is_whole}])
    writer.flush()
    return manifest


def select(manifest: int, stage: Stage, choices: Sequence[Choice], writer: Writer) -> None:
    place: dict[str, Any] = stage.labels | {"manifest": manifest}
    with writer.read() as connection:
        standing = set(connection.execute(CHOSEN, place).fetchall())
    if standing != {(choice.cell.key, choice.selected_on, choice.tuned_on) for choice in choices}:
        place["chosen_at"] = now()
        writer.add_rows("selections", [vars(choice) | choice.cell.labels | place for choice in choices])


def _study(plan: Plan, name: str) -> dict[str, Any]:
    studies = plan.resolved["studies"]
    source = studies[name].get("from")
    family = source if source and studies[source]["kind"] == "lora" else name
    place = {"study": name, "position": [*plan.spec.studies].index(name)}
    return place | {"kind": studies[name]["kind"], "family": family, "test": plan.spec.test}


def _slot(plan: Plan, position: int, slot: Slot) -> dict[str, Any]:
    sources = {name: dataset.source for name, dataset in plan.spec.datasets.items()}
    origin = {"checkpoint": slot.test.subject.setup.checkpoint.name, "metric": slot.test.samples[0].rubric.metric_name}
    origin["source"] = sources.get(slot.test.dataset, "study")
    tuning = {"tuned_on": slot.tuning.dataset, "tuning_source": sources.get(slot.tuning.dataset, "study")}
    return vars(slot) | slot.test.labels | origin | tuning | {"position": position}


def _columns(sample: Sample) -> dict[str, Any]:
    rubric = sample.rubric
    asked = {"sample": sample.id, "input": sample.key, "images": [p.digest for p in sample.pictures]}
    marked = {"rubric": rubric.key, "golds": rubric.golds, "choices": rubric.choices, "metric": rubric.metric_name}
    return asked | marked | {"question": sample.prompt, "watched": sample.watched}


def _thumbnail(picture: Picture) -> dict[str, Any]:
    try:
        return {"image": picture.digest, "jpeg": picture.thumbnail()}
    except SampleError:  # Its samples fail by name when they run.
        return {"image": picture.digest}
