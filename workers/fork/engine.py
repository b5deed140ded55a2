"""Take each sample from image to replies: layout, trunk, baseline, branches, decoding."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache

import torch
from torch._dynamo.exc import TorchDynamoException

from steering.errors import SampleError
from steering.model import Model, Prompt
from workers.engine import NOT_FINITE, Engine, Reply, Request, Setup, Steer
from workers.fork import cpu
from workers.fork.blocks import NO_TOKEN, Decoder, greedy
from workers.fork.decode import Branch, DecodeQueue, decode
from workers.fork.layout import Layout, record
from workers.fork.memory import Budget, Shelf
from workers.fork.prefill import EAGER, Span, Trunk, branch

LONGEST_DRAFT = 10  # Few cells repeat a longer reply word for word, and every cell would pay to read it.
# When to compile, counted in time spent on branches, so that a short job never waits for it. On a CPU it takes about
# 20 s and saves about 7%.
FUSE_AFTER_SECONDS = {"cpu": 240, "cuda": 60}
BATCH_TOKENS = {"cpu": 2400, "cuda": 32768}  # What fits a CPU's cache, or keeps a GPU busy.
SMALLEST_BUDGET = 1 << 20

Outcome = list[int] | Reply  # tokens, which decoding may yet extend, or a finished reply


@dataclass
class Visit:
    """The unsteered work on one sample, which later requests for it can reuse."""

    layout: Layout
    baseline: list[int] = field(default_factory=list)
    margin: float = 0.0

    @property
    def nbytes(self) -> int:
        return self.layout.nbytes


class ForkEngine(Engine):
    def __init__(self, model: Model) -> None:
        self.model, self.decoder = model, Decoder(model)
        if model.network.device.type == "cpu":
            cpu.tune(model.network)
        self.kernels, self.prefill_seconds = EAGER, 0.0
        self.fuse_after = FUSE_AFTER_SECONDS[model.network.device.type]
        self.resize(Budget.measure(model.network.device))

    @classmethod
    def load(cls, setup: Setup) -> "ForkEngine":
        return cls(Model.load(setup.checkpoint, setup.dtype, setup.device, setup.processor))

    def resize(self, budget: Budget) -> None:
        self.budget = budget
        self.visits: Shelf[Visit] = Shelf(budget.layouts)
        self.trunks: Shelf[Trunk] = Shelf(budget.trunks)

    def fuse(self) -> None:
        """Compile the kernels that batched branches use."""
        self.kernels, self.fuse_after = EAGER.fused(), math.inf

    def answer(self, requests: Sequence[Request]) -> list[list[Reply]]:
        if self.prefill_seconds > self.fuse_after:
            self.fuse()
        while True:
            try:
                return self._answer(requests)
            except TorchDynamoException:  # Such as a machine with no compiler.
                self.kernels = EAGER
            except torch.OutOfMemoryError:
                if self.budget.free < SMALLEST_BUDGET:
                    break
                self.resize(replace(self.budget, free=self.budget.free // 2))
        # Some sample does not fit even alone. Find it, and give the others their memory back.
        self.resize(Budget.measure(self.model.network.device))
        if len(requests) == 1:
            return [[Reply(error="the device has too little memory for this sample")] * len(requests[0].steers)]
        return [self.answer([request])[0] for request in requests]

    @torch.inference_mode()
    def _answer(self, requests: Sequence[Request]) -> list[list[Reply]]:
        queue = DecodeQueue(self.decoder, self.budget.decoding)
        outcomes: list[list[Outcome]] = []
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            ahead = {r.key: pool.submit(self._prompt, r) for r in requests if r.key not in self.visits.items}
            for request in requests:
                try:
                    if not (visit := self.visits.get(request.key)):
                        prompt = ahead.pop(request.key).result() if request.key in ahead else self._prompt(request)
                        visit = self.visits.put(request.key, Visit(record(self.model, prompt, request.max_new_tokens)))
                    outcomes.append(self._fork(request, visit, queue))
                except SampleError as error:
                    outcomes.append([Reply(error=str(error))] * len(request.steers))
        queue.flush()
        reply_of = cache(self._reply)
        return [[o if isinstance(o, Reply) else reply_of(tuple(o)) for o in of_request] for of_request in outcomes]

    def _prompt(self, request: Request) -> Prompt:
        return self.model.codec.prompt(request.images, request.text, request.max_new_tokens)

    def _reply(self, tokens: Sequence[int]) -> Reply:
        return Reply(error=NOT_FINITE) if NO_TOKEN in tokens else Reply(self.model.codec.text(tokens))

    def _fork(self, request: Request, visit: Visit, queue: DecodeQueue) -> list[Outcome]:
        layout = visit.layout
        trunk = self.trunks.get(request.key) or self.trunks.put(request.key, Trunk.grow(self.decoder, layout))
        outcomes: dict[int, Outcome] = {}
        batched: dict[int, list[tuple[int, Steer]]] = defaultdict(list)  # by the first position that they affect
        start_of = cache(lambda target: layout.first_affected(int(layout.tokens.select(target).argmax())))
        if not visit.baseline and None in request.steers:
            visit.baseline, visit.margin = self._alone(trunk, None)
        for index, steer in enumerate(request.steers):
            if steer is None:
                outcomes[index] = self._reply(visit.baseline)._replace(margin=visit.margin)
                continue
            try:
                start = start_of(steer.target)
            except SampleError as error:
                outcomes[index] = Reply(error=str(error))
                continue
            if request.runs_alone(steer):
                outcomes[index] = self._alone(trunk, steer)[0]
            else:
                batched[start].append((index, steer))

        draft = visit.baseline if len(visit.baseline) <= LONGEST_DRAFT and NO_TOKEN not in visit.baseline else []
        if batched and len(trunk) < len(layout) + len(draft) - 1:
            trunk = self.trunks.put(request.key, trunk.with_draft(self.decoder, draft[:-1]))
        for start, members in batched.items():
            indices, steers = zip(*sorted(members, key=lambda member: member[1].layer), strict=True)
            outcomes.update(zip(indices, self._together(trunk, start, steers, draft, queue), strict=True))
        return [outcomes[index] for index in range(len(request.steers))]

    def _alone(self, trunk: Trunk, steer: Steer | None) -> tuple[list[int], float]:
        """Run one cell with the shapes of the trunk, so that in any dtype it differs from the baseline only by its
        steering. Return its reply and the margin of its first token."""
        layout = trunk.layout
        spans = Span(layout, 0, len(layout)), Span(layout, len(layout) - 1, len(layout))
        hidden, caches = branch(self.decoder, trunk, *spans, [steer], EAGER)
        logits = self.decoder.logits(hidden[0])
        reply = greedy(logits).tolist()
        if not self.decoder.ends(reply, layout.max_new_tokens):
            decode(self.decoder, [Branch.cut(trunk, caches, 0, 0, reply)])
        best, second = logits[0].topk(2).values.tolist()
        return reply, best - second

    def _together(
        self, trunk: Trunk, start: int, steers: Sequence[Steer], draft: list[int], queue: DecodeQueue
    ) -> Iterator[list[int]]:
        """Run cells in batches, each reading the draft after the prompt. Those that do not repeat it join the queue."""
        layout = trunk.layout
        stop = len(layout) + len(draft[:-1])
        spans = Span(layout, start, stop), Span(layout, len(layout) - 1, stop)
        held = max(1, self.budget.prefill // (2 * trunk.nbytes * (stop - start) // len(trunk)))
        size = min(held, max(1, BATCH_TOKENS[self.budget.device] // (stop - start)))
        for offset in range(0, len(steers), size):
            began = time.perf_counter()
            hidden, caches = branch(self.decoder, trunk, *spans, steers[offset : offset + size], self.kernels)
            predictions = greedy(self.decoder.logits(hidden)).tolist()
            self.prefill_seconds += time.perf_counter() - began
            for row, predicted in enumerate(predictions):
                reply = predicted if predicted == draft else predicted[:1]
                if not self.decoder.ends(reply, layout.max_new_tokens):
                    queue.add(Branch.cut(trunk, caches, row, start, reply))
                yield reply
