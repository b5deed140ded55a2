"""Take each sample from image to replies: layout, trunk, baseline, branches, decoding."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch._dynamo.exc import TorchDynamoException

from steering.errors import SampleError
from steering.models.model import Model
from steering.vectors.methods import Floats
from workers.edits import Adapter, Borrow, Edit, Rewrite, Steer
from workers.engine import COMPILE_AFTER_SECONDS, LOAD_KERNELS_AFTER_SECONDS, Engine, Reply, Request, Setup
from workers.fork import cpu, kept_kernels
from workers.fork.blocks import Decoder
from workers.fork.cells import Brancher, Question
from workers.fork.layout import reworded
from workers.fork.memory import Budget
from workers.fork.prefill import EAGER, Span, Trunk, branch
from workers.fork.prompts import PromptsAhead
from workers.fork.samples import LONGEST_DRAFT, Samples, Visit
from workers.generation import Generation

SMALLEST_BUDGET = 1 << 20

Outcomes = dict[Edit | None, Generation | SampleError]


@dataclass(frozen=True)
class Pending:
    """A question, with the request and the visit that it came from."""

    request: Request
    visit: Visit
    question: Question


class ForkEngine(Engine):
    def __init__(self, model: Model) -> None:
        self.model = model
        self.decoder = Decoder(model)
        if model.network.device.type == "cpu":
            cpu.tune(model.network)
        self.kernels = EAGER
        self.prefill_seconds = 0.0
        self.kernels_marker = kept_kernels.marker(model)
        delays = LOAD_KERNELS_AFTER_SECONDS if self.kernels_marker.exists() else COMPILE_AFTER_SECONDS
        self.fuse_after = delays[model.network.device.type]
        self.resize(Budget.measure(model.network.device))

    @classmethod
    def load(cls, setup: Setup) -> "ForkEngine":
        return cls(setup.load_model())

    def resize(self, budget: Budget) -> None:
        self.budget = budget
        self.samples = Samples(self.model, self.decoder, budget)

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
        outcomes: list[Outcomes] = [{} for _ in requests]
        waiting: list[Pending] = []
        for pending in self._ask_all(requests, outcomes):
            waiting.append(pending)
            if sum(each.question.trunk.nbytes for each in waiting) > self.budget.trunks_in_use:
                self._run(waiting, brancher)
                waiting = []
        self._run(waiting, brancher)
        brancher.queue.flush()
        self.prefill_seconds += brancher.seconds
        if self.kernels is not EAGER:
            self.kernels_marker.touch()
        return [[_reply(ends[edit]) for edit in r.edits] for r, ends in zip(requests, outcomes, strict=True)]

    def reply_logits(self, request: Request, reply: Sequence[int]) -> Iterator[torch.Tensor]:
        visit = self.samples.cache.visit(request.key)
        if not visit:
            visit = self.samples.first_visit(request, request.prompt(self.model.preprocessor))
        trunk = self.samples.with_draft(request.key, self.samples.trunk(request.key, visit), list(reply))
        layout = visit.layout
        outputs = Span(layout, len(layout) - 1, len(trunk))
        for edit in request.edits:
            hidden = trunk.inputs[-1][:, outputs.start :]
            if isinstance(edit, Steer | Adapter):
                changed = Span(layout, layout.start_of(edit), len(trunk))
                with self.decoder.adapted(edit):
                    hidden, _ = branch(self.decoder, trunk, changed, outputs, [edit], EAGER)
            yield self.decoder.logits(hidden[0])

    def _ask_all(self, requests: Sequence[Request], outcomes: list[Outcomes]) -> Iterator[Pending]:
        """Yield the requests' questions, and put what becomes of each edit in `outcomes`."""
        kept = self.samples.cache
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            new = [request for request in requests if not kept.has_visit(request.key)]
            prompts = PromptsAhead(self.model.preprocessor, new, pool)
            for request, of_request in zip(requests, outcomes, strict=True):
                try:
                    visit = kept.visit(request.key) or self.samples.first_visit(request, prompts.take(request))
                except SampleError as error:
                    of_request.update(dict.fromkeys(request.edits, error))
                else:
                    for question in self._ask(request, visit, of_request):
                        yield Pending(request, visit, question)

    def _ask(self, request: Request, visit: Visit, outcomes: Outcomes) -> Iterator[Question]:
        """Yield a question for each rewritten prompt, and then the request's own."""
        trunk = self.samples.trunk(request.key, visit)

        def grafted(text: str) -> Trunk:
            prompt = request.prompt(self.model.preprocessor, text)
            return trunk.grafted(self.decoder, reworded(self.model, visit.layout, prompt, request.max_new_tokens))

        def last_states(text: str) -> Floats:
            if text not in visit.donors:
                visit.donors[text] = grafted(text).last_states()
            return visit.donors[text]

        question = Question(trunk)
        for edit in dict.fromkeys(request.edits):
            generation = outcomes[edit] = Generation(self.model.preprocessor, request)
            try:
                if edit is None:
                    question.fixed[None] = visit.baseline = generation
                elif isinstance(edit, Rewrite):
                    yield Question(grafted(edit.text), fixed={None: generation})
                else:
                    change = edit.steer(last_states) if isinstance(edit, Borrow) else edit
                    visit.layout.start_of(change)  # It fails if the target selects no token.
                    if isinstance(change, Adapter) or request.must_reproduce(change):
                        question.fixed[change] = generation
                    else:
                        question.batched[change] = generation
            except SampleError as error:
                outcomes[edit] = error
        yield question

    def _run(self, waiting: Sequence[Pending], brancher: Brancher) -> None:
        """The fixed cells go first, since the baseline's reply is the draft for the others."""
        by_opening = defaultdict(list)
        for pending in waiting:
            by_opening[pending.visit.opening].append(pending.question)
        for questions in by_opening.values():
            brancher.read_fixed(questions)
        brancher.fixed_queue.flush(pause_after=LONGEST_DRAFT)

        for pending in waiting:
            question = pending.question
            if question.batched:
                question.draft = pending.visit.draft
                question.trunk = self.samples.with_draft(pending.request.key, question.trunk, question.draft)
                baseline = question.fixed.get(None)
                if baseline and not baseline.has_ended:
                    self._add_unsteered_cell(pending)
        for questions in by_opening.values():
            brancher.read_batched(questions)
        if brancher.fixed_queue.paused:
            brancher.queue.flush()
            brancher.fixed_queue.resume()

    def _add_unsteered_cell(self, pending: Pending) -> None:
        """Run the paused baseline in the ordinary batch too. Only rounding differs, so that reply is the best guess.

        The cell comes last, which makes the `Guesser` prefer it.
        """
        width = pending.visit.layout.embeddings.shape[1]
        last_layer = len(self.decoder.blocks) - 1
        unsteered = Steer(np.zeros(width, np.float32), last_layer, alpha=0.0, target="last")
        pending.question.batched[unsteered] = Generation(self.model.preprocessor, pending.request)


def _reply(outcome: Generation | SampleError) -> Reply:
    return Reply(error=str(outcome)) if isinstance(outcome, SampleError) else outcome.reply()
