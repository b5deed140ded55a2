"""Replay a step of decoding as a CUDA graph. A GPU runs its small kernels far faster than Python can launch them."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor

PLAIN_CALLS = 3  # Capturing costs about two calls, so it is not worth it for a short reply.

Step = Callable[..., Tensor]


class Graphs:
    """Captures graphs that share their memory. So one's output is valid only until the next one runs."""

    def __init__(self) -> None:
        self.latest: torch.cuda.CUDAGraph | None = None  # It keeps that memory from being given up.

    @cached_property
    def stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream()

    def capture(self, step: Step, inputs: Sequence[Tensor]) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        """`torch.cuda.graph` would also empty the allocator's cache, which costs more than a whole reply."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self.stream):
            graph.capture_begin(pool=self.latest.pool() if self.latest else None)
            try:
                output = step(*inputs)
            finally:
                graph.capture_end()
        self.latest = graph
        return graph, output


class Replay:
    """Runs a step whose inputs always have the same shapes. On a CPU it only calls the step."""

    def __init__(self, graphs: Graphs) -> None:
        self.graphs = graphs
        self.calls = 0
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, step: Step, *inputs: Tensor) -> Tensor:
        """The step must be the same each time, and may read no other tensors than at its last call."""
        self.calls += 1
        if not inputs[0].is_cuda or self.calls <= PLAIN_CALLS:
            return step(*inputs)
        if not self.graph:
            self.inputs = [tensor.clone() for tensor in inputs]
            self.graph, self.output = self.graphs.capture(step, self.inputs)
        for kept, given in zip(self.inputs, inputs, strict=True):
            kept.copy_(given)
        self.graph.replay()
        return self.output
