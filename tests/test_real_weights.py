"""SmolVLM-256M steered from SmolLM2-135M, downloaded from the hub."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from steering.datasets import Settings, scenes
from steering.models.checkpoint import pin
from tests import smol
from tests.project import COMMAND, Project
from tests.smol import LM, ONE_TILE, TARGETS, VLM
from tests.workers.grid import texts
from workers.engine import Setup
from workers.fork.engine import ForkEngine
from workers.reference import ReferenceEngine

pytestmark = pytest.mark.slow


def replies(engine, model, dtype, processor, requests):
    return texts(engine.load(Setup(pin(model, Path()), "", dtype, "cpu", processor)).answer(requests))


@pytest.mark.parametrize(
    ("model", "processor", "targets", "points", "samples"),
    [
        (VLM, ONE_TILE, TARGETS, [(2, 0.1), (8, 1.0), (14, 3.0), (28, 3.0)], 2),
        (VLM, {"size": {"longest_edge": 1024}}, TARGETS, [(8, 1.5)], 1),
        (LM, {}, ["text"], [(2, 0.01), (8, 1.0), (14, 3.0), (29, 3.0)], 2),
    ],
    ids=["one tile", "five tiles", "text only"],
)
@pytest.mark.one_core
def test_fork_equals_the_reference_in_float32(model, processor, targets, points, samples):
    steers = smol.steers(points, targets)
    batch = smol.requests(steers, samples, images=model == VLM)
    expected = replies(ReferenceEngine, model, "float32", processor, batch)
    assert sum(reply != sample[0] for sample in expected for reply in sample) >= len(steers) * samples / 3
    assert replies(ForkEngine, model, "float32", processor, batch) == expected


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.one_core
def test_alpha_zero_equals_the_baseline_to_the_last_bit_in_any_row_of_a_batch(dtype):
    steers = smol.steers([(3, 0.0), (29, 0.0)], TARGETS) + smol.steers([(3, 1.0)], ["both"])
    [request] = smol.requests(steers, 1)
    engine = ForkEngine.load(Setup(pin(VLM, Path()), "", dtype, "cpu", ONE_TILE))
    [[baseline, *zeros, steered]] = engine.answer([replace(request, max_new_tokens=6, watched=("left", "right"))])
    assert zeros == [baseline] * 8
    assert steered.probabilities != baseline.probabilities


@pytest.mark.long
def test_the_quickstart_finds_one_real_gain_and_one_that_is_bias(tmp_path, ray_address):
    project = Project(tmp_path, VLM, LM)
    project.run("submit", "quickstart", "--address", ray_address, cwd=tmp_path)
    verdicts = project.sql("SELECT study, verdict FROM entries WHERE method != 'random' ORDER BY position")
    assert verdicts == [("colour", "holds"), ("space", "bias")]


def test_a_vector_for_red_turns_a_yellow_picture_red(tmp_path, ray_address):
    project = Project(tmp_path, VLM, LM)
    trial = {"picture": "#FFB400", "concept": "red", "words": ["yellow", "red"]}
    study = {"kind": "colour", "layers": 8, "alphas": [1.0], "trials": [trial]}
    models = {"smol": {"path": VLM, "backbone": LM, "processor": ONE_TILE}}
    project.job.write_text(json.dumps({"models": models, "studies": {"colour": study}}))
    project.run("submit", project.job, "--address", ray_address, "--workers", 1)
    seen = "SELECT lower(rtrim(reply, '.')), probability > 0.5 FROM probabilities WHERE word = 'red' AND "
    assert project.sql(seen + "method = 'baseline'") == [("yellow", False)]
    assert project.sql(seen + "alpha = 1") == [("red", True)]


@pytest.mark.long
def test_the_example_in_the_manual_runs(tmp_path, ray_address):
    project = Project(tmp_path, VLM, LM)
    manual = (Path(__file__).parents[1] / "docs/jobs.md").read_text()
    project.job.write_text(manual.split("```yaml\n")[1].split("```")[0])
    items = scenes.counting(Settings(size=4))[2:]
    for item in items:
        (tmp_path / f"{item.id}.png").write_bytes(item.pictures[0].read())
    rows = [{"image": f"{i.id}.png", "question": i.question, "answer": i.answers[0], "split": i.split} for i in items]
    (tmp_path / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    project.run("submit", project.job, "--address", ray_address)
    assert project.sql("SELECT count(*), bool_and(complete) FROM cells WHERE split = 'train'") == [(16 * 9 + 1, True)]


@pytest.mark.long
def test_smolvlm2_whose_processor_has_a_video_part_passes_its_check():
    words = ["check", "HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "--set", "processor.do_image_splitting=false"]
    assert "10 of 10 replies are equal" in subprocess.check_output([COMMAND, *words], text=True)
