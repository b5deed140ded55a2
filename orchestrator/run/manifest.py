"""Tell the warehouse what a job asks for, and which cells it chose."""

import json
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import duckdb

from orchestrator.run.controls.labels import AnswerLabels
from orchestrator.studies.plan import Plan
from orchestrator.studies.stage import Choice, Slot, Stage
from steering.datasets.pictures import Picture
from steering.datasets.samples import Sample
from steering.errors import SampleError
from steering.identity import key
from warehouse.writer import Writer, now

CHOSEN = """
    SELECT study, model, dataset, split, cell, selected_on, tuned_on FROM requests
    WHERE is_current AND selected_on IS NOT NULL AND manifest = ?
"""

Rows = list[dict[str, Any]]


def declare(plan: Plan, writer: Writer) -> int:
    """Make the plan its job's latest manifest, unless it already is, and return the manifest's number."""
    splits = list({(stage.subject.name, stage.dataset, stage.split): stage for stage in plan.stages}.values())
    _store_thumbnails(splits, writer)
    slots = [slot for experiment in plan.experiments for slot in experiment.slots]
    relations = {
        "cells": [
            stage.labels | cell.labels | {"search": stage.search} for stage in plan.stages for cell in stage.cells
        ],
        "samples": [row for stage in splits for row in _samples(stage)],
        "readings": [vars(reading) | {"recipe": reading.recipe.file_name} for reading in plan.readings],
        "slots": [_slot(plan, position, slot) for position, slot in enumerate(slots)],
        "studies": [_study(plan, name) for name in plan.studies],
    }
    digest = key(
        "manifest", plan.resolved, plan.is_whole, *(relations[name] for name in ("cells", "samples", "readings"))
    )
    with writer.read() as connection:
        found = connection.execute("SELECT manifest, digest FROM jobs WHERE job = ?", [plan.name]).fetchall()
        latest, latest_digest = found[0] if found else (0, None)
        if latest_digest == digest and _is_intact(connection, latest, relations):
            return int(latest)

    manifest: int = max(time.time_ns(), latest + 1)
    for relation, rows in relations.items():
        writer.add_rows(relation, [row | {"manifest": manifest} for row in rows])
    job = {"job": plan.name, "digest": digest, "submitted_at": now(), "resolved": json.dumps(plan.resolved)}
    writer.add_rows("manifests", [job | {"manifest": manifest, "is_whole": plan.is_whole}])
    writer.flush()
    return manifest


def _is_intact(connection: duckdb.DuckDBPyConnection, manifest: int, relations: dict[str, Rows]) -> bool:
    """A part that held some of its rows may have been lost."""
    for relation, rows in relations.items():
        count = connection.execute(f"SELECT count(*) FROM stored.{relation} WHERE manifest = ?", [manifest])
        if count.fetchall() != [(len(rows),)]:
            return False
    return True


class Selections:
    """The cells that stand as chosen in one manifest."""

    def __init__(self, manifest: int, writer: Writer) -> None:
        self.manifest = manifest
        self.writer = writer
        self.standing: dict[tuple[str, ...], set[tuple[int, str, str]]] = defaultdict(set)
        with writer.read() as connection:
            for *place, cell, selected_on, tuned_on in connection.execute(CHOSEN, [manifest]).fetchall():
                self.standing[tuple(place)].add((cell, selected_on, tuned_on))

    def select(self, stage: Stage, choices: Sequence[Choice]) -> None:
        chosen = {(choice.cell.key, choice.selected_on, choice.tuned_on) for choice in choices}
        if self.standing[stage.place] != chosen:
            self.standing[stage.place] = chosen
            shared = stage.labels | {"manifest": self.manifest, "chosen_at": now()}
            self.writer.add_rows("selections", [vars(choice) | choice.cell.labels | shared for choice in choices])


def _study(plan: Plan, name: str) -> dict[str, Any]:
    studies = plan.resolved["studies"]
    source = studies[name].get("from")
    return {
        "study": name,
        "position": list(plan.spec.studies).index(name),
        "kind": studies[name]["kind"],
        "family": source if source and studies[source]["kind"] == "lora" else name,
        "test": plan.spec.test,
    }


def _slot(plan: Plan, position: int, slot: Slot) -> dict[str, Any]:
    sources = {name: dataset.source for name, dataset in plan.spec.datasets.items()}
    dataset = plan.spec.datasets.get(slot.test.dataset)
    by = plan.resolved["studies"][slot.test.study].get("by") or (dataset.by if dataset else None)
    return slot.test.labels | {
        "by_column": by,
        "position": position,
        "concept": slot.concept,
        "method": slot.method,
        "target": slot.target,
        "params": slot.params,
        "checkpoint": slot.test.subject.setup.checkpoint.name,
        "metric": slot.test.samples[0].rubric.metric_name,
        "source": sources.get(slot.test.dataset, "study"),
        "tuned_on": slot.tuning.dataset,
        "tuning_source": sources.get(slot.tuning.dataset, "study"),
    }


def _samples(stage: Stage) -> Rows:
    labels = AnswerLabels(stage.samples)
    return [stage.labels | _columns(sample) | labels.columns(sample) for sample in stage.samples]


def _columns(sample: Sample) -> dict[str, Any]:
    return {
        "sample": sample.id,
        "input": sample.key,
        "images": [picture.digest for picture in sample.pictures],
        "question": sample.prompt,
        "watched": sample.watched,
        "group_name": sample.group,
        "rubric": sample.rubric.key,
        "golds": sample.rubric.golds,
        "choices": sample.rubric.choices,
        "metric": sample.rubric.metric_name,
        "system": sample.framing.system or None,
        "image_files": [picture.file_name for picture in sample.pictures],
        "extra": sample.columns,
    }


def _store_thumbnails(stages: Sequence[Stage], writer: Writer) -> None:
    with writer.read() as connection:
        stored = {image for (image,) in connection.sql("SELECT image FROM stored.thumbnails").fetchall()}
    pictures = {picture for stage in stages for sample in stage.samples for picture in sample.pictures}
    with ThreadPoolExecutor() as pool:
        thumbnails = pool.map(_thumbnail, [picture for picture in pictures if picture.digest not in stored])
        writer.add_rows("thumbnails", list(thumbnails))


def _thumbnail(picture: Picture) -> dict[str, Any]:
    try:
        return {"image": picture.digest, "jpeg": picture.thumbnail()}
    except SampleError:  # Its samples fail by name when they run.
        return {"image": picture.digest}
