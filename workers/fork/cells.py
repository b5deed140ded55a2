"""Answer the cells of one sample from its trunk: each alone, or in batches."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cache

import torch
from torch import Tensor

from steering.errors import SampleError
from workers.edits import Adapter, Knockout, ModelEdit, Steer
from workers.fork.blocks import NO_TOKEN, Decoder, Kernels, greedy
from workers.fork.decode import Branch, DecodeQueue
from workers.fork.layout import Layout
from workers.fork.memory import Budget
from workers.fork.prefill import EAGER, KeysValues, Span, Trunk, branch, extended
from workers.hooks import adapted

LONGEST_DRAFT = 10  # Few cells repeat a longer reply word for word, and every cell would pay to read it.
BATCH_TOKENS = {"cpu": 2400, "cuda": 32768}  # What fits a CPU's cache, or keeps a GPU busy.


def draft_from(baseline: list[int]) -> list[int]:
    return baseline if len(baseline) <= LONGEST_DRAFT and NO_TOKEN not in baseline else []


class Brancher:
    def __init__(self, decoder: Decoder, kernels: Kernels, budget: Budget) -> None:
        self.decoder = decoder
        self.kernels = kernels
        self.budget = budget
        self.queue = DecodeQueue(decoder, kernels, budget.decoding)
        self.seconds = 0.0  # spent on batches

    def alone(self, trunk: Trunk, edit: ModelEdit | None, may_wait: bool = False) -> tuple[list[int], Tensor]:
        """Run one cell with the shapes of the trunk, so that in any dtype it differs from the baseline only by its
        edit. Return its reply, which the queue will finish if it may wait, and the logits of its first token."""
        decoder = self.decoder
        size = len(trunk.layout)
        blind = isinstance(edit, Knockout)
        layout = trunk.layout.blinded() if blind else trunk.layout
        with adapted(edit, decoder.projection, decoder.network) if isinstance(edit, Adapter) else nullcontext():
            hidden, caches = branch(decoder, trunk, Span(layout, 0, size), Span(layout, size - 1, size), [edit], EAGER)
            logits = decoder.logits(hidden[0])
            reply = greedy(logits).tolist()
            if not may_wait:
                self._finish(trunk, layout, caches, reply)
            elif not decoder.ends(reply, layout.max_new_tokens):
                self.queue.add(Branch.cut(trunk, caches, 0, 0, reply, blind))
        return reply, logits[0]

    def _finish(self, trunk: Trunk, layout: Layout, own: list[KeysValues], reply: list[int]) -> None:
        """Decode one branch, whose layout and own keys and values apply in the last blocks."""
        decoder = self.decoder
        first = len(trunk.caches) - len(own)
        caches = [*trunk.caches[:first], *own]
        while not decoder.ends(reply, layout.max_new_tokens):
            at = len(layout) + len(reply) - 1
            before = Span(trunk.layout, at, at + 1)
            after = before if layout is trunk.layout else Span(layout, at, at + 1)
            hidden = decoder.embed(torch.tensor([reply[-1:]], device=layout.embeddings.device))
            for index, block in enumerate(decoder.blocks):
                hidden, new = (before if index < first else after).run(block, hidden, caches[index], EAGER)
                caches[index] = extended(caches[index], at, new)
            reply += greedy(decoder.logits(hidden[0])).tolist()

    def together(
        self, trunk: Trunk, edits: dict[int, Steer | Knockout], draft: list[int]
    ) -> Iterator[tuple[int, list[int] | SampleError]]:
        """Yield each edit's number with its reply, which the queue may yet extend."""
        layout = trunk.layout
        start_of = cache(lambda target: layout.first_affected(int(layout.tokens.select(target).argmax())))
        alike = defaultdict(list)  # by the first position that they affect, and whether they hide the image
        for number, edit in sorted(edits.items(), key=lambda entry: entry[1].layer):
            try:
                start = start_of(edit.target if isinstance(edit, Steer) else "image")
            except SampleError as error:
                yield number, error
            else:
                alike[start, isinstance(edit, Knockout)].append(number)
        for (start, blind), numbers in alike.items():
            yield from zip(numbers, self._batches(trunk, start, blind, [edits[n] for n in numbers], draft), strict=True)

    def _batches(
        self, trunk: Trunk, start: int, blind: bool, edits: Sequence[ModelEdit], draft: list[int]
    ) -> Iterator[list[int]]:
        """Each branch reads the draft after the prompt. Those that do not repeat it join the queue."""
        layout = trunk.layout.blinded() if blind else trunk.layout
        stop = len(layout) + len(draft[:-1])
        spans = Span(layout, start, stop), Span(layout, len(layout) - 1, stop)
        held = max(1, self.budget.prefill // (2 * trunk.nbytes * (stop - start) // len(trunk)))
        size = min(held, max(1, BATCH_TOKENS[self.budget.device] // (stop - start)))
        for offset in range(0, len(edits), size):
            began = time.perf_counter()
            hidden, caches = branch(self.decoder, trunk, *spans, edits[offset : offset + size], self.kernels)
            predictions = greedy(self.decoder.logits(hidden)).tolist()
            self.seconds += time.perf_counter() - began
            for row, predicted in enumerate(predictions):
                reply = predicted if predicted == draft else predicted[:1]
                if not self.decoder.ends(reply, layout.max_new_tokens):
                    self.queue.add(Branch.cut(trunk, caches, row, start, reply, blind))
                yield reply
