"""Engines and their peers, each in processes of its own, pinned to their share of the cores."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from ctypes.util import find_library
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import get_context
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.arithmetic import matmul_rate
from benchmarks.hooks import BatchedHooks
from benchmarks.workloads import DTYPE, WORKLOADS, setup
from steering.models.model import Model
from workers.engine import Engine, Request
from workers.fork.engine import ForkEngine
from workers.fork.prefill import EAGER
from workers.reference import ReferenceEngine

CORES = sorted(os.sched_getaffinity(0))
HOOKS_BATCH = 48
VLLM_OPTIONS = {
    "enforce_eager": False,
    "max_model_len": 256,
    "max_num_seqs": 192,
    "max_num_batched_tokens": 2048,
    "kv_cache_memory_bytes": 1 << 30,
    "skip_mm_profiling": True,
}

Timed = tuple[float, list[list[str | None]]]  # seconds, and the steered cells' replies to each request
Contender = Callable[[Sequence[Request]], Timed]


def _timed(engine: Engine | BatchedHooks, requests: Sequence[Request]) -> Timed:
    start = time.perf_counter()
    replies = engine.answer(requests)
    return time.perf_counter() - start, [[reply.text for reply in of_request] for of_request in replies]


def fork(model: str, compiled: bool = True) -> Contender:
    engine = ForkEngine.load(setup("fork", model))
    if compiled:
        engine.fuse()
        # Decoding is compiled apart from reading prompts, and a warm-up with one-word replies may never reach it.
        [caption] = replace(WORKLOADS["captions"], model=model, layers=[5], max_new_tokens=12).requests(1, seed=0)
        engine.answer([caption])

    def run(requests: Sequence[Request]) -> Timed:
        # As in a job, it also answers the baseline. That takes time, and is not counted as an answer.
        seconds, replies = _timed(engine, [replace(r, edits=[None, *r.edits]) for r in requests])
        if compiled and engine.kernels is EAGER:
            sys.exit("the kernels did not compile; is there a C++ compiler?")
        return seconds, [of_request[1:] for of_request in replies]

    return run


def uncompiled_fork(model: str) -> Contender:
    """As in a job's first minutes."""
    return fork(model, compiled=False)


def loop(model: str) -> Contender:
    """One whole `generate` for each cell and sample, as the paper's authors do."""
    return partial(_timed, ReferenceEngine.load(setup("reference", model)))


def hooks(model: str) -> Contender:
    plain = setup("reference", model)
    return partial(_timed, BatchedHooks(Model.load(plain.checkpoint, plain.dtype, "cpu", plain.processor), HOOKS_BATCH))


def vllm(model: str, prefix_cache: bool = False) -> Contender:
    """Compiled, in process, given all its requests at once, and spared the checks that our vllm engine adds."""
    from workers.vllm.engine import Call, VllmEngine

    options = VLLM_OPTIONS | {"enable_prefix_caching": prefix_cache}
    engine = VllmEngine.load(replace(setup("vllm", model), options=options))

    def run(requests: Sequence[Request]) -> Timed:
        calls = [call for request in requests for call in engine.prepare(request) if isinstance(call, Call)]
        for call in calls:
            call.params.logprobs = None
        start = time.perf_counter()
        outputs = iter(engine.generate(calls))
        seconds = time.perf_counter() - start
        return seconds, [[engine.preprocessor.text(next(outputs).token_ids) for _ in r.edits] for r in requests]

    return run


def cached_vllm(model: str) -> Contender:
    """With its prefix cache. vLLM always reads the block that holds a prompt's last position anew."""
    return vllm(model, prefix_cache=True)


def _environment(load: Callable[[str], Contender], cores: Sequence[int]) -> dict[str, str]:
    quiet = {"OMP_NUM_THREADS": str(len(cores)), "HF_HUB_DISABLE_PROGRESS_BARS": "1", "VLLM_LOGGING_LEVEL": "ERROR"}
    if load not in (vllm, cached_vllm):
        return quiet
    tcmalloc = find_library("tcmalloc_minimal")
    if not tcmalloc:
        sys.exit("vLLM is at its best only with tcmalloc; install it (libtcmalloc-minimal4 on Debian)")
    preload = f"{tcmalloc}:{sys.prefix}/lib/libiomp5.so"
    return quiet | {"LD_PRELOAD": preload, "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}


_resident: list[Contender] = []  # in a team's process


def _move_in(load: Callable[[str], Contender], model: str, cores: Sequence[int]) -> None:
    os.sched_setaffinity(0, cores)
    _resident.append(load(model))


def _answer(requests: Sequence[Request]) -> Timed:
    return _resident[0](requests)


@dataclass(frozen=True)
class Lap:
    rate: float  # answers a second, over all cores
    replies: list[list[str | None]]


class Team(ExitStack):
    """One contender on every core: as one process, or as one process for each core."""

    def __init__(self, load: Callable[[str], Contender], model: str, one_process: bool = False) -> None:
        super().__init__()
        self.name = load.__name__ + ", one process" * one_process
        self.pools = []
        loading = []
        for cores in [CORES] if one_process else [[core] for core in CORES]:
            with patch.dict(os.environ, _environment(load, cores)):
                self.pools.append(self.enter_context(ProcessPoolExecutor(1, get_context("spawn"))))
                loading.append(self.pools[-1].submit(_move_in, load, model, cores))
        for each in loading:
            each.result()

    def _each(self, function: Callable[[Any], Any], arguments: Sequence[Any]) -> list[Any]:
        running = [pool.submit(function, argument) for pool, argument in zip(self.pools, arguments, strict=True)]
        return [each.result() for each in running]

    def run(self, requests: Sequence[Request]) -> Lap:
        size = len(requests) // len(self.pools)
        laps = self._each(_answer, [requests[start : start + size] for start in range(0, len(requests), size)])
        rate = sum(sum(map(len, replies)) / seconds for seconds, replies in laps)
        return Lap(rate, [of_request for _, replies in laps for of_request in replies])

    def matmul_rate(self) -> float:
        return float(sum(self._each(partial(matmul_rate, dtype=getattr(torch, DTYPE)), ["cpu"] * len(self.pools))))
