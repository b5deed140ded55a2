"""The worker: one device's engine, kept loaded from unit to unit. The coordinator runs it as a Ray actor."""

import gc
import time
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from steering.methods import Floats
from steering.vectors import Recipe
from workers.engine import ENGINES, Engine, Reply, Request, Setup

REPLIES = pa.schema({"reply": pa.string(), "error": pa.string(), "margin": pa.float32()})


@dataclass(frozen=True)
class Result:
    replies: pa.Table  # one row for each steer of each request, in order
    seconds: float  # spent answering, not loading


def tabulate(replies: Sequence[Sequence[Reply]]) -> pa.Table:
    columns = zip(*(reply for of_request in replies for reply in of_request), strict=True)
    return pa.table(dict(zip(REPLIES.names, map(list, columns), strict=True)), schema=REPLIES)


class Worker:
    def __init__(self) -> None:
        self.loaded: tuple[Setup, Engine] | None = None

    def answer(self, setup: Setup, requests: Sequence[Request]) -> Result:
        if self.loaded is None or self.loaded[0].key != setup.key:
            self._unload()
            self.loaded = setup, ENGINES.load(setup.engine).load(setup)
        start = time.perf_counter()
        return Result(tabulate(self.loaded[1].answer(requests)), time.perf_counter() - start)

    def extract(self, recipes: Sequence[Recipe], device: str) -> list[Floats]:
        """Derive vectors whose recipes share a backbone."""
        from steering.extraction import extract
        from steering.model import Model

        self._unload()
        backbone = recipes[0].backbone
        return extract(Model.load(backbone.checkpoint, backbone.dtype, device, {}), recipes)

    def _unload(self) -> None:
        """Make room: a device may not hold two models."""
        import torch

        if self.loaded:
            self.loaded[1].close()
        self.loaded = None
        gc.collect()
        torch.cuda.empty_cache()
