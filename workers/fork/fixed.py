"""Queue the cells whose replies must reproduce, and decode them in batches of a fixed shape.

A batch with few replies in it costs as much as a full one. So a long reply that is nearly alone is paused until the
question's other cells have answered. Its next tokens are then guessed from theirs, and several are checked in one step.
"""

import math
from collections import defaultdict, deque

from workers.edits import Adapter
from workers.fork.blocks import Decoder
from workers.fork.guesses import Guesser
from workers.fork.slots import FixedBatch, Row


class FixedQueue:
    """Holds rows back until memory is full, so that batches fill up."""

    def __init__(self, decoder: Decoder, capacity: int) -> None:
        self.decoder = decoder
        self.capacity = capacity
        self.rows: dict[tuple[Adapter | None, int], deque[Row]] = defaultdict(deque)
        self.nbytes = 0
        self.paused: list[tuple[Adapter | None, FixedBatch]] = []

    def add(self, row: Row) -> None:
        adapter = row.edit if isinstance(row.edit, Adapter) else None  # It acts on a whole batch.
        self.rows[adapter, row.columns].append(row)
        self.nbytes += row.nbytes
        if self.nbytes > self.capacity:
            self.flush()

    def flush(self, pause_after: float = math.inf) -> None:
        """Decode what is waiting. Replies that have reached `pause_after` tokens may be left for `resume`."""
        self.nbytes = 0
        while self.rows:
            (adapter, _), waiting = self.rows.popitem()
            batch = FixedBatch(self.decoder, waiting[0], len(waiting))
            with self.decoder.adapted(adapter):
                _decode(batch, waiting, pause_after)
            if batch.slots:
                self.paused.append((adapter, batch))

    def resume(self) -> None:
        """Finish the paused replies, now that their questions' other cells have answered."""
        while self.paused:
            adapter, batch = self.paused.pop()
            with self.decoder.adapted(adapter):
                _decode_with_guesses(batch)


def _decode(batch: FixedBatch, waiting: deque[Row], pause_after: float) -> None:
    while waiting or batch.slots:
        if not waiting and _is_worth_pausing(batch, pause_after):
            return
        while waiting and batch.vacant:
            batch.admit(waiting.popleft())
        batch.step()


def _is_worth_pausing(batch: FixedBatch, pause_after: float) -> bool:
    """Every reply must be long, and must have a spare row for guesses and other cells to guess from."""
    slots = batch.slots.values()
    has_room = 2 * len(slots) <= batch.size
    return has_room and all(slot.steps >= pause_after and slot.others for slot in slots)


def _decode_with_guesses(batch: FixedBatch) -> None:
    guessers = {number: Guesser(other.tokens for other in slot.others) for number, slot in batch.slots.items()}
    while batch.slots:
        room = batch.size // len(batch.slots) - 1
        guesses = {number: guessers[number].guess(slot.generation.tokens, room) for number, slot in batch.slots.items()}
        batch.step_with_guesses(guesses)
