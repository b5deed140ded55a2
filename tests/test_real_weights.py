"""SmolVLM-256M steered from SmolLM2-135M, downloaded from the hub."""

import json
from pathlib import Path

import pytest

from steering.checkpoint import pin
from steering.concepts import BUILT_IN, read_concept
from steering.datasets import Settings, scenes
from steering.extraction import extract
from steering.model import Model
from steering.vectors import Backbone, Recipe
from tests.project import Project
from workers.engine import Request, Setup, Steer
from workers.fork.engine import ForkEngine
from workers.reference import ReferenceEngine

pytestmark = pytest.mark.slow

SMOLVLM, SMOLLM = "HuggingFaceTB/SmolVLM-256M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
TARGETS = ["text", "image", "both", "question"]
ONE_TILE = {"do_image_splitting": False}


@pytest.fixture(scope="module")
def directions():
    backbone = Backbone(pin(SMOLLM, Path()), "float32")
    recipe = Recipe(backbone, read_concept(BUILT_IN["spatial_relationship"]), "mean_shift", 0)
    return extract(Model.load(backbone.checkpoint, "float32", "cpu", {}), [recipe])[0]


def replies(engine, model, dtype, processor, requests):
    answered = engine.load(Setup(pin(model, Path()), "", dtype, "cpu", processor)).answer(requests)
    assert not any(reply.error for of_sample in answered for reply in of_sample)
    return [[reply.text for reply in of_sample] for of_sample in answered]


def requests(steers, count, images=True):
    items = [scenes.spatial(Settings(size=1))[0], scenes.counting(Settings(size=1))[0]][:count]
    return [Request(n, (i.pictures[0].read(),) * images, i.question, 12, [None, *steers]) for n, i in enumerate(items)]


@pytest.mark.parametrize(
    ("model", "processor", "targets", "points", "samples"),
    [
        (SMOLVLM, ONE_TILE, TARGETS, [(2, 0.1), (8, 1.0), (14, 3.0), (28, 3.0)], 2),
        (SMOLVLM, {"size": {"longest_edge": 1024}}, TARGETS, [(8, 1.5)], 1),
        (SMOLLM, {}, ["text"], [(2, 0.01), (8, 1.0), (14, 3.0), (29, 3.0)], 2),
    ],
    ids=["one tile", "five tiles", "text only"],
)
def test_fork_equals_the_reference_in_float32(directions, model, processor, targets, points, samples):
    steers = [Steer(directions[layer], layer, alpha, target) for layer, alpha in points for target in targets]
    batch = requests(steers, samples, images=model == SMOLVLM)
    expected = replies(ReferenceEngine, model, "float32", processor, batch)
    assert sum(reply != sample[0] for sample in expected for reply in sample) >= len(steers) * samples / 3
    assert replies(ForkEngine, model, "float32", processor, batch) == expected


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_alpha_zero_equals_the_baseline(directions, dtype):
    steers = [Steer(directions[n], n, alpha, t) for alpha in (0.0, 1.0) for n in (3, 29) for t in TARGETS]
    for sample in replies(ForkEngine, SMOLVLM, dtype, ONE_TILE, requests(steers, 2)):
        assert set(sample[1:9]) == {sample[0]}


def test_the_quickstart_runs_by_name(tmp_path, ray_address):
    project = Project(tmp_path, SMOLVLM, SMOLLM)
    assert "smolvlm on where" in project.run("submit", "quickstart", "--address", ray_address, cwd=tmp_path).stdout
    assert project.sql("SELECT count(p_value), min(baseline) > 50 FROM results") == [(3, True)]


def test_the_example_in_the_manual_runs(tmp_path, ray_address):
    project = Project(tmp_path, SMOLVLM, SMOLLM)
    manual = (Path(__file__).parents[1] / "docs/jobs.md").read_text()
    project.job.write_text(manual.split("```yaml\n")[1].split("```")[0])
    items = scenes.counting(Settings(size=4))[2:]
    for item in items:
        (tmp_path / f"{item.id}.png").write_bytes(item.pictures[0].read())
    rows = [{"image": f"{i.id}.png", "question": i.question, "answer": i.answer, "split": i.split} for i in items]
    (tmp_path / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    project.run("submit", project.job, "--address", ray_address)
    assert project.sql("SELECT count(*), bool_and(complete) FROM cells WHERE split = 'train'") == [(16 * 9 + 1, True)]
