"""The controls, from a job file to its verdicts."""

import io
import json
import re

import numpy as np
import pytest
from rich.console import Console

from orchestrator.cluster.nodes import Cluster
from orchestrator.run.progress import Display
from orchestrator.run.submission import run_job
from orchestrator.studies.plan import Options
from workers.engine import Reply
from workers.worker import Result, Worker, tabulate

SAMPLES = 80


def run_with_a_model_that_prefers_b(project):
    """It knows the answer, but leans to (B). The real vector takes the lean away, and random ones make it loop."""

    def reply(request, edit):
        names = [answer.name for answer in request.answers]
        gold = int(re.search(r"#(\d+)", request.text)[1]) % 2
        is_real = edit is not None and (edit.direction == 1).all()
        logits = np.eye(2)[gold] + [0, 0 if is_real else 3]
        text = f"({'AB'[logits.argmax()]})" if is_real or edit is None else "the the the"
        return Reply(text, logprobs=dict(zip(names, logits - 5, strict=True)), is_cut=text.startswith("the"))

    class Scripted(Worker):
        def load(self, setup):
            pass

        def answer(self, setup, requests):
            return Result(tabulate([[reply(request, edit) for edit in request.edits] for request in requests]), 0.1)

        def side_effects(self, setup, edits):
            return [edit.alpha / 10 for edit in edits]

        def extract(self, recipes, device):
            return [np.full((4, 32), 1 if recipe.method == "mean_shift" else 2, np.float32) for recipe in recipes]

    display = Display(Console(file=io.StringIO()))
    with Cluster("auto", 1, display.say, 40) as cluster:
        cluster.worker_class = Scripted
        return run_job(project.job, Options(), project.warehouse, cluster, display)


@pytest.fixture
def lettered(project, ray_address):
    rows = []
    for n in range(SAMPLES):
        options = ["cat", "dog"] if n % 4 < 2 else ["dog", "cat"]
        asked = {"question": f"Which, #{n}?", "choices": options, "answer": options[n % 2]}
        rows.append(asked | {"split": "train" if n < SAMPLES / 2 else "test"})
    (project.folder / "questions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    project.edit("job.yaml", "metric: number", "metric: choice\n    list_choices: true")
    project.edit("job.yaml", "targets: [text, image]", "targets: last\n    control: random")
    return project


def test_a_gain_that_is_only_a_lean_towards_one_letter_is_called_bias(lettered):
    run_with_a_model_that_prefers_b(lettered)
    columns = "gain, bias_gain, bias_answer, p_beyond_bias, top_share, baseline_top_share, control_gain, side_effect"
    real = lettered.sql(f"SELECT {columns}, verdict, unchecked FROM entries WHERE method = 'mean_shift'")
    assert real == [(50, 50, "(A)", 1, 50, 100, -50, 0.1, "bias", None)]
    assert (
        lettered.sql("SELECT looping_rate, cut_rate, verdict FROM results WHERE method = 'random'")
        == [(100, 100, None)] * 3
    )
    assert 'but making the unsteered model say "(A)" more often gives +50.0.' in lettered.call("report").stdout

    assert "Everything is stored" in lettered.call("plan", lettered.job).stdout
    assert not run_with_a_model_that_prefers_b(lettered).had_work
    assert lettered.count("stored.offsets") == 1


def test_cells_above_the_largest_side_effect_never_run(lettered):
    lettered.edit("job.yaml", "control: random", "max_side_effect: 0.5")
    assert not run_with_a_model_that_prefers_b(lettered).omitted
    assert lettered.sql("SELECT DISTINCT alpha FROM answers WHERE method != 'baseline'") == [(1.0,)]
    assert "Everything is stored" in lettered.call("plan", lettered.job).stdout

    lettered.edit("job.yaml", "max_side_effect: 0.5", "max_side_effect: 0.01")
    [reason] = run_with_a_model_that_prefers_b(lettered).omitted
    assert "above 'max_side_effect'" in reason
    assert lettered.sql("SELECT gain, reason FROM entries") == [(None, reason)]


def test_a_real_model_gets_every_control(first):
    columns = "side_effect > 0, cut_rate NOT NULL, looping_rate NOT NULL, verdict, unchecked LIKE '%random'"
    assert first.sql(f"SELECT {columns} FROM results") == [(True, True, True, "no evidence", True)] * 2


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ("[prompt]\n    control: random", "a control only for methods that make one vector"),
        ("[prompt]\n    max_side_effect: 1", "no side effect to measure"),
        ("[mean_shift]\n    max_side_effect: -1", "max_side_effect"),
        ("[mean_shift]\n    control: bias", "'random'"),
    ],
)
def test_a_control_that_cannot_apply_is_refused(project, methods, message):
    project.edit("job.yaml", "[mean_shift]", methods)
    refused = project.call("plan", project.job)
    assert (refused.exit_code, message in refused.stderr) == (2, True)
