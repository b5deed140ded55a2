"""Read the prompt for each cell, from its sample's trunk, and hand it on to be decoded."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from workers.edits import Knockout, ModelEdit
from workers.fork.blocks import Decoder, Kernels
from workers.fork.decode import Branch, DecodeQueue
from workers.fork.fixed import FixedQueue
from workers.fork.layout import Layout
from workers.fork.memory import Budget
from workers.fork.prefill import EAGER, KeysValues, Span, Trunk, branch, extended
from workers.fork.slots import Row
from workers.generation import Generation, greedy

BATCH_TOKENS = {"cpu": 2400, "cuda": 32768}  # What fits a CPU's cache, or keeps a GPU busy.


@dataclass(eq=False)
class Question:
    """One prompt, with the cells that are to answer it."""

    trunk: Trunk
    fixed: dict[ModelEdit | None, Generation] = field(default_factory=dict)  # Their replies must reproduce.
    batched: dict[ModelEdit, Generation] = field(default_factory=dict)
    draft: list[int] = field(default_factory=list)  # the baseline's reply, which the trunk has read but for its end


class Brancher:
    """Its methods take questions that have one opening, which each cell reads once for all of them."""

    def __init__(self, decoder: Decoder, kernels: Kernels, budget: Budget) -> None:
        self.decoder = decoder
        self.kernels = kernels
        self.budget = budget
        self.queue = DecodeQueue(decoder, kernels, budget.decoding)
        self.fixed_queue = FixedQueue(decoder, budget.decoding)
        self.seconds = 0.0  # spent on batches

    def read_fixed(self, questions: Sequence[Question]) -> None:
        """Run each cell by itself in the trunk's shapes, so that it differs from the baseline only by its edit."""
        for edit in dict.fromkeys(edit for question in questions for edit in question.fixed):
            asking = [question for question in questions if edit in question.fixed]
            with self.decoder.adapted(edit):
                opening = self._read_opening(asking[0].trunk, 0, [edit], EAGER) if edit else None
                caches = [self._keys_and_values(question.trunk, edit, opening) for question in asking]
            for question, own in zip(asking, caches, strict=True):
                row = Row(question.trunk.layout, own, edit, question.fixed[edit], question.batched.values())
                self.fixed_queue.add(row)

    def _keys_and_values(
        self, trunk: Trunk, edit: ModelEdit | None, opening: list[KeysValues] | None
    ) -> list[KeysValues]:
        size = len(trunk.layout)
        if not edit or trunk.layout.start_of(edit) == size - 1:  # Decoding begins with the last position.
            return trunk.caches
        layout = _layout_for(trunk, edit)
        spans = Span(layout, layout.opening, size), Span(layout, size - 1, size)
        _, own = branch(self.decoder, trunk, *spans, [edit], EAGER, opening)
        unchanged = len(trunk.caches) - len(own)
        start = 0 if opening else layout.opening
        changed = [extended(old, start, new) for old, new in zip(trunk.caches[unchanged:], own, strict=True)]
        return [*trunk.caches[:unchanged], *changed]

    def _read_opening(
        self, trunk: Trunk, start: int, edits: Sequence[ModelEdit], kernels: Kernels
    ) -> list[KeysValues] | None:
        """Return the cells' keys and values from `start` to the end of the opening, unless they leave it as it is."""
        layout = _layout_for(trunk, edits[0])
        if layout.start_of(edits[0]) >= layout.opening:
            return None
        spans = Span(layout, start, layout.opening), Span(layout, layout.opening - 1, layout.opening)
        _, caches = branch(self.decoder, trunk, *spans, edits, kernels)
        return caches

    def read_batched(self, questions: Sequence[Question]) -> None:
        began = time.perf_counter()
        for asking, edits in _batchable(questions):
            trunk = asking[0].trunk
            start = trunk.layout.start_of(edits[0])
            size = self._batch_size(trunk, start)
            for offset in range(0, len(edits), size):
                batch = edits[offset : offset + size]
                opening = self._read_opening(trunk, start, batch, self.kernels) if len(asking) > 1 else None
                for question in asking:
                    self._read_batch(question, start, batch, opening)
        self.seconds += time.perf_counter() - began

    def _batch_size(self, trunk: Trunk, start: int) -> int:
        positions = len(trunk) - start
        held = self.budget.prefill // (2 * trunk.nbytes * positions // len(trunk))
        return max(1, min(held, BATCH_TOKENS[self.budget.device] // positions))

    def _read_batch(
        self, question: Question, start: int, edits: Sequence[ModelEdit], opening: list[KeysValues] | None
    ) -> None:
        """Each branch reads the draft after the prompt. Those that do not repeat it join the queue."""
        trunk = question.trunk
        layout = _layout_for(trunk, edits[0])
        stop = len(layout) + len(question.draft[:-1])
        spans = Span(layout, layout.opening if opening else start, stop), Span(layout, len(layout) - 1, stop)
        hidden, caches = branch(self.decoder, trunk, *spans, edits, self.kernels, opening)
        logits = self.decoder.logits(hidden)
        for row, predicted in enumerate(greedy(logits).tolist()):
            generation = question.batched[edits[row]]
            for place, token in enumerate(predicted if predicted == question.draft else predicted[:1]):
                generation.append(token, logits[row, place])
            if not generation.has_ended:
                self.queue.add(Branch.cut(trunk, caches, row, start, generation, edits[row]))


def _layout_for(trunk: Trunk, edit: ModelEdit) -> Layout:
    return trunk.layout.blinded() if isinstance(edit, Knockout) else trunk.layout


def _batchable(questions: Sequence[Question]) -> Iterator[tuple[Sequence[Question], list[ModelEdit]]]:
    """Yield edits that can run as one batch, sorted by layer, with the questions that share their opening."""
    alike = defaultdict(list)
    edits = dict.fromkeys(edit for question in questions for edit in question.batched)
    for edit in sorted(edits, key=lambda edit: edit.layer):
        for asking in _sharing(edit, [question for question in questions if edit in question.batched]):
            start = asking[0].trunk.layout.start_of(edit)
            alike[asking, start, isinstance(edit, Knockout)].append(edit)
    for (asking, _, _), batch in alike.items():
        yield asking, batch


def _sharing(edit: ModelEdit, asking: Sequence[Question]) -> Iterable[tuple[Question, ...]]:
    layout = asking[0].trunk.layout
    changes_opening = layout.start_of(edit) < layout.opening
    return [tuple(asking)] if changes_opening else [(question,) for question in asking]
