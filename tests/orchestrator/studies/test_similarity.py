"""jobs/similarity.yaml itself on small Gemma 2 models, and its analysis on judgments whose source is known."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

from orchestrator.cluster.nodes import Cluster
from orchestrator.run.progress import Display
from orchestrator.run.submission import run_job
from orchestrator.studies.plan import Options
from steering.similarity.items import ROUND_THINGS, read_things
from tests import stand_ins
from tests.project import compile_latex
from workers.edits import Borrow, Rewrite
from workers.engine import Reply
from workers.worker import Result, Worker, tabulate

STUDY = "studies.round_things"


@pytest.mark.slow
def test_the_whole_job_runs(project, checkpoint, ray_address):
    changes = ["device=cpu", f"models.*.path={checkpoint('gemma2').location}", f"{STUDY}.sae_layer=1"]
    changes += [f"{STUDY}.{size}" for size in ("selection=3", "evaluation=4", "shots=[1, 2]", "examples=2")]
    for model, width, layers in [("gemma-2-9b-it", "16k", [1, 3]), ("gemma-2-27b-it", "131k", [2, 3])]:
        for layer in layers:
            stand_ins.write_gemmascope(folder := project.folder / model, layer)
            shutil.move(folder / f"layer_{layer}/width_16k", folder / f"layer_{layer}/width_{width}")
        changes.append(f"models.{model}.sae.path={folder}")
    words = ["submit", "similarity", "--address", ray_address, *(word for each in changes for word in ("--set", each))]
    assert "accuracy of gemma-2-27b-it (n = 4)" in project.run(*words).stdout

    assert project.sql("SELECT count(score), min(unparsed) FROM similarity") == [(2 * 2 * 8, 4)]  # It names no item.
    assert project.sql("SELECT count(*), count(variance) FROM fits") == [(2 * (2 + 2 * 6), 0)]
    steered = "SELECT DISTINCT model, target, layer, alpha FROM results WHERE method = 'sae' ORDER BY ALL"
    assert project.sql(steered) == [("gemma-2-27b-it", "last", 2, 50), ("gemma-2-9b-it", "last", 1, 50)]
    assert project.sql("SELECT count(*), bool_and(kept) FROM sae_features") == [(4, True)]
    assert project.sql("SELECT DISTINCT selected_on FROM results WHERE method = 'task_vector'") == [("train",)]
    assert "Everything was stored" in project.run(*words).stderr
    assert project.count("stored.analyses") == 1


@pytest.mark.slow
def test_judgments_by_size_and_by_kind_come_out_as_such(project, checkpoint, ray_address):
    things = {thing.name: (np.log(thing.size), thing.kind) for thing in read_things(ROUND_THINGS)}

    class Oracle(Worker):
        """Follows a prompt that names size, and a task vector at layer 2. Else it goes by kind, or by neither."""

        def answer(self, setup, requests):
            def reply(request, edit):
                reference, *options = re.match(r"(.*) \+ (.*) OR .* \+ (.*)\?", request.text).groups()
                size, kind = things[reference]
                if isinstance(edit, Borrow) and edit.contrast:
                    return Reply("Neither")
                if ("of size" in edit.text) if isinstance(edit, Rewrite) else edit and edit.layer == 2:
                    return Reply(min(options, key=lambda option: abs(things[option][0] - size)))
                return Reply(max(options, key=lambda option: things[option][1] == kind))

            return Result(tabulate([[reply(request, edit) for edit in request.edits] for request in requests]), 0.0)

    rows = (f"{name},{size},0,{int(kind == 'plant')},0" for name, (size, kind) in things.items())
    (project.folder / "humans.csv").write_text("\n".join(["Item,sz1,sz2,knd1,knd2", *rows]))
    changes = [f"models.smollm.path={checkpoint('gemma2').location}", f"{STUDY}.humans={project.folder / 'humans.csv'}"]
    changes += [f"{STUDY}.evaluation=800", f"{STUDY}.resamples=20", f"{STUDY}.restarts=2"]
    display = Display(Console())
    with Cluster(ray_address, 1, display.say, patience=60) as cluster:
        cluster.worker_class = Oracle
        run_job(Path("similarity_small"), Options(changes=changes), project.warehouse, cluster, display)

    scores = "SELECT layer, score, conflict_score FROM similarity WHERE (method, concept) = ('{}', '{}')"
    assert project.sql(scores.format("task_vector", "size")) == [(2, 100, 100)]
    assert project.sql(scores.format("baseline", "size")) == [(None, pytest.approx(52, abs=5), 0)]
    assert project.sql("SELECT DISTINCT judgments, variance FROM fits WHERE method = 'diff_mean'") == [(0, None)]
    aligned = "SELECT other, r2, ci_low, ci_high FROM alignments WHERE condition = 'smollm zero_shot size'"
    r2 = {other: figures for other, *figures in project.sql(aligned)}
    assert r2["true size"] == pytest.approx(r2["human size"])
    assert r2["true size"][0] > 0.75 > 0.3 > r2["true kind"][0]
    assert r2["smollm task_vector size"] == pytest.approx([1, 1, 1])
    assert r2["true size"][1] < r2["true size"][0] < r2["true size"][2]

    project.run("report")
    [folder] = (project.warehouse / "reports").iterdir()
    figures = {file.stem.rpartition("-")[2] for file in folder.glob("figures/*.pdf")}
    assert figures == {"accuracy", "procrustes", "embeddings", "variance", "examples"}
    assert "accuracy of smollm" in compile_latex(folder)
