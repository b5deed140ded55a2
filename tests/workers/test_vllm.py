"""`vllm` against `reference` in float32. These run under `make test-vllm`."""

import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import chain
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from steering.errors import InputError
from steering.framing import Framing
from steering.metrics.answers import DIGITS
from steering.models.checkpoint import pin
from tests import smol, tiny
from tests.project import Project
from tests.workers.grid import random_steers, requests, texts
from workers.edits import Steer
from workers.engine import NOT_FINITE, Request, Setup
from workers.reference import ReferenceEngine
from workers.vllm.engine import VllmEngine

pytestmark = pytest.mark.vllm

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Prompts are read in chunks, and the cache is so small that requests are preempted and read again.
CRAMPED = {"max_num_batched_tokens": 48, "max_num_seqs": 16, "max_model_len": 192, "num_gpu_blocks_override": 16}


def setup(checkpoint, processor=None, **options):
    return Setup(checkpoint, "vllm", "float32", DEVICE, processor or {}, options)


def more_requests(family):
    """With spans, steered replies, a system prompt, a prefill and likelihoods."""
    steers = random_steers(family, 16, 0, operations=["add"], keeps_norm=[False])
    request = replace(requests(family)[2], edits=steers, framing=Framing(system="Be brief.", prefill="It"))
    return [request, replace(request, edits=steers[:4], max_new_tokens=1, answers=DIGITS, answers_at_once=True)]


def assert_equal_replies(setup, batch):
    with closing(VllmEngine.load(setup)) as engine:
        ours = engine.answer(batch)
    theirs = ReferenceEngine.load(setup).answer(batch)
    assert texts(ours) == texts(theirs)
    for our, their in zip(chain(*ours), chain(*theirs), strict=True):
        assert our.logprobs == (their.logprobs and pytest.approx(their.logprobs, abs=0.01))


@pytest.mark.parametrize("family", ["idefics3", "llama", "gemma2", "qwen3"])
def test_replies_equal_the_reference(checkpoint, family):
    batch = requests(family, answers=DIGITS)
    assert_equal_replies(setup(checkpoint(family, tied=family == "gemma2"), **CRAMPED), batch + more_requests(family))


def test_compiled_graphs_steer_too(checkpoint):
    assert_equal_replies(setup(checkpoint("llama"), enforce_eager=False), requests("llama") + more_requests("llama"))


def test_a_model_split_over_two_devices(checkpoint):
    if DEVICE == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    assert_equal_replies(setup(checkpoint("llama"), tensor_parallel_size=2), requests("llama"))


@pytest.mark.skipif(DEVICE == "cuda", reason="there it is the default")
def test_the_second_model_runner_which_gpus_use(checkpoint, monkeypatch):
    monkeypatch.setenv("VLLM_USE_V2_MODEL_RUNNER", "1")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("triton_on_cpu")), prepend=os.pathsep)
    options = CRAMPED | {"kernel_config": {"enable_jit_warmup": False}}
    batch = [
        replace(request, edits=[*request.edits[2:4], replace(request.edits[4], target="reply")], max_new_tokens=3)
        for request in requests("llama", answers=DIGITS)[:2]
    ]
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # vLLM looks for Triton once, when it is imported.
        fresh.submit(assert_equal_replies, setup(checkpoint("llama"), **options), batch).result()


def test_real_weights():
    steers = smol.steers([(2, 0.1), (8, 1.0), (14, 3.0)], smol.TARGETS)
    assert_equal_replies(setup(pin(smol.VLM, Path()), smol.ONE_TILE), smol.requests(steers, 2))


def test_failures_alpha_zero_and_unloading(checkpoint):
    before = set(psutil.Process().children())
    engine = VllmEngine.load(replace(setup(checkpoint("idefics3"), max_model_len=128), dtype="bfloat16"))
    overflow = Steer(np.full(tiny.WIDTH, np.inf, np.float32), 0, 1.0, "text")
    corrupt, too_long, mixed = engine.answer(
        [
            Request(0, (b"not a picture",), "Why?", 4, [None]),
            Request(1, (), "Why? " * 30, 4, [None]),
            Request(2, (), "Why?", 4, [overflow, replace(overflow, target="image"), None]),
        ]
    )
    assert "corrupt" in corrupt[0].error
    assert "max_model_len" in too_long[0].error
    assert [reply.error for reply in mixed] == [NOT_FINITE, "the target 'image' selects no token of this prompt", None]
    [replies] = texts(engine.answer(requests("idefics3", alphas=[0.0])[:1]))
    assert set(replies) == {replies[0]}

    started = [child for child in set(psutil.Process().children()) - before if "VLLM" in child.name()]
    engine.close()
    assert started
    assert not psutil.wait_procs(started, timeout=20)[1]


def test_paligemma_is_refused(checkpoint):
    with pytest.raises(InputError, match="attends both ways"):
        VllmEngine.load(setup(checkpoint("paligemma")))


def test_a_job_gives_the_same_answers_as_on_fork(tmp_path, checkpoint, ray_address):
    project = Project(tmp_path, checkpoint("idefics3").location, checkpoint("llama").location)
    answers = {}
    for engine in ("fork", "vllm"):
        project.run("submit", project.job, "--address", ray_address, "--engine", engine)
        answers[engine] = project.sql(
            f"SELECT sample, target, layer, alpha, reply FROM answers WHERE engine = '{engine}' ORDER BY ALL"
        )
    assert answers["vllm"] == answers["fork"] != []
