"""The benchmarks must keep running, and their peers must do the real work. Nothing here is timed."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.hooks import BatchedHooks
from steering.models.model import Model
from tests.workers.grid import requests, texts
from workers.reference import ReferenceEngine


def run(*words):
    command = [sys.executable, "-m", *words]
    return subprocess.run(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize("family", ["idefics3", "paligemma"])
def test_batched_hooks_give_the_reference_s_replies(checkpoint, family):
    model = Model.load(checkpoint(family), "float32", "cpu", {})
    batch = [replace(request, edits=request.edits[1::3]) for request in requests(family)]
    assert texts(BatchedHooks(model, 5).answer(batch)) == texts(ReferenceEngine(model).answer(batch))


@pytest.mark.slow
@pytest.mark.long
def test_the_gpu_benchmark_runs_on_shrunken_models():
    assert run("benchmarks.gpu", "--shrunk").count("13 of 13 replies equal") == 2


@pytest.mark.slow
@pytest.mark.long
def test_the_gpu_test_passes_on_shrunken_models_and_a_made_up_gpu():
    assert "replies equal the reference's" in run("tests.on_gpu", "--shrunk")


@pytest.mark.slow
@pytest.mark.one_core
def test_the_simulation_takes_the_whole_paper_through_the_scheduler():
    assert run("benchmarks.scheduling", "--gpus", "8", "--limit", "2").startswith("8 GPU(s) | all in")
