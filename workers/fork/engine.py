"""Take each sample from image to replies: layout, trunk, baseline, branches, decoding."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache

import torch
from torch import Tensor
from torch._dynamo.exc import TorchDynamoException

from steering.errors import SampleError
from steering.models.model import Model
from steering.models.preprocessor import Prompt
from steering.vectors.methods import Floats
from workers.edits import Adapter, Borrow, Knockout, Rewrite, Steer
from workers.engine import COMPILE_AFTER_SECONDS, NOT_FINITE, Engine, Reply, Request, Setup
from workers.fork import cpu
from workers.fork.blocks import NO_TOKEN, Decoder
from workers.fork.cells import Brancher, draft_from
from workers.fork.layout import Layout, record, reworded
from workers.fork.memory import Budget, SampleCache
from workers.fork.prefill import EAGER, Trunk

SMALLEST_BUDGET = 1 << 20

Outcome = list[int] | Reply  # tokens, which decoding may yet extend, or a finished reply


@dataclass
class Visit:
    """The unsteered work on one sample, which later requests for it can reuse."""

    layout: Layout
    tokens: list[int] = field(default_factory=list)  # the baseline's
    baseline: Reply | None = None
    donors: dict[str, Floats] = field(default_factory=dict)  # the last states of other prompts, which are small

    @property
    def nbytes(self) -> int:
        return self.layout.nbytes


class ForkEngine(Engine):
    def __init__(self, model: Model) -> None:
        self.model = model
        self.decoder = Decoder(model)
        if model.network.device.type == "cpu":
            cpu.tune(model.network)
        self.kernels = EAGER
        self.prefill_seconds = 0.0
        self.fuse_after = COMPILE_AFTER_SECONDS[model.network.device.type]
        self.resize(Budget.measure(model.network.device))

    @classmethod
    def load(cls, setup: Setup) -> "ForkEngine":
        return cls(setup.load_model())

    def resize(self, budget: Budget) -> None:
        self.budget = budget
        self.cache: SampleCache[Visit, Trunk] = SampleCache(budget)

    def fuse(self) -> None:
        """Compile the kernels that batched branches use."""
        self.kernels = EAGER.fused(self.budget.device)
        self.fuse_after = math.inf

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
            return [[Reply(error="the device has too little memory for this sample")] * len(requests[0].edits)]
        return [self.answer([request])[0] for request in requests]

    @torch.inference_mode()
    def _answer(self, requests: Sequence[Request]) -> list[list[Reply]]:
        brancher = Brancher(self.decoder, self.kernels, self.budget)
        outcomes: list[list[Outcome]] = []
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            ahead = {r.key: pool.submit(self._prompt, r) for r in requests if not self.cache.has_visit(r.key)}
            for request in requests:
                try:
                    visit = self.cache.visit(request.key)
                    if not visit:
                        prompt = ahead.pop(request.key).result() if request.key in ahead else self._prompt(request)
                        layout = record(self.model, prompt, request.max_new_tokens)
                        visit = self.cache.keep_visit(request.key, Visit(layout))
                    outcomes.append(self._fork(request, visit, brancher))
                except SampleError as error:
                    outcomes.append([Reply(error=str(error))] * len(request.edits))
        brancher.queue.flush()
        self.prefill_seconds += brancher.seconds
        reply_of = cache(self._reply)
        return [[o if isinstance(o, Reply) else reply_of(tuple(o)) for o in of_request] for of_request in outcomes]

    def _prompt(self, request: Request) -> Prompt:
        return self.model.preprocessor.prompt(request.images, request.text, request.max_new_tokens, request.chat)

    def _reply(self, tokens: Sequence[int]) -> Reply:
        return Reply(error=NOT_FINITE) if NO_TOKEN in tokens else Reply(self.model.preprocessor.text(tokens))

    def _finished(self, request: Request, tokens: list[int], first_logits: Tensor) -> Reply:
        return self._reply(tokens)._replace(
            probabilities=self.model.preprocessor.probabilities(first_logits, request.watched)
        )

    def _fork(self, request: Request, visit: Visit, brancher: Brancher) -> list[Outcome]:
        layout = visit.layout
        trunk = self.cache.trunk(request.key) or self.cache.keep_trunk(request.key, Trunk.grow(self.decoder, layout))
        prompter = cache(lambda: self.model.preprocessor.prompter(request.images, request.chat))

        def grafted(text: str) -> Trunk:
            return trunk.grafted(self.decoder, reworded(self.model, layout, prompter()(text, layout.max_new_tokens)))

        def last_states(text: str) -> Floats:
            if text not in visit.donors:
                visit.donors[text] = grafted(text).last_states()
            return visit.donors[text]

        outcomes: dict[int, Outcome] = {}
        batched: dict[int, Steer | Knockout] = {}
        for index, edit in enumerate(request.edits):
            try:
                edit = edit.steer(last_states) if isinstance(edit, Borrow) else edit
                if edit is None:
                    outcomes[index] = visit.baseline = visit.baseline or self._baseline(request, visit, trunk, brancher)
                elif isinstance(edit, Rewrite):
                    may_wait = not request.runs_alone(edit)
                    tokens, logits = brancher.alone(grafted(edit.text), None, may_wait)
                    outcomes[index] = tokens if may_wait else self._finished(request, tokens, logits)
                elif isinstance(edit, Adapter) or request.runs_alone(edit):
                    outcomes[index] = self._finished(request, *brancher.alone(trunk, edit))
                else:
                    batched[index] = edit
            except SampleError as error:
                outcomes[index] = Reply(error=str(error))

        draft = draft_from(visit.tokens)
        if batched and len(trunk) < len(layout) + len(draft) - 1:
            trunk = self.cache.keep_trunk(request.key, trunk.with_draft(self.decoder, draft[:-1]))
        for index, outcome in brancher.together(trunk, batched, draft):
            outcomes[index] = Reply(error=str(outcome)) if isinstance(outcome, SampleError) else outcome
        return [outcomes[index] for index in range(len(request.edits))]

    def _baseline(self, request: Request, visit: Visit, trunk: Trunk, brancher: Brancher) -> Reply:
        visit.tokens, logits = brancher.alone(trunk, None)
        best, second = logits.topk(2).values.tolist()
        return self._finished(request, visit.tokens, logits)._replace(margin=best - second)
