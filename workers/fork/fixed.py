"""Decode cells whose replies must reproduce, in batches of a fixed shape.

Below float32, a product's shape changes its rounding. Here the shape follows from the cell's own prompt, and empty
rows are computed too. So a reply does not depend on which cells are beside it.
"""

from collections import defaultdict, deque
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from workers.edits import Adapter, Knockout, ModelEdit, Steer
from workers.fork.attention import as_bias, weigh
from workers.fork.blocks import Block, Decoder
from workers.fork.layout import Layout
from workers.fork.prefill import KeysValues
from workers.generation import Generation, greedy

MOST_ROWS = {"cpu": 8, "cuda": 32}  # A step with this many costs little more than a step with one.
MOST_BYTES = 2 << 30  # of a batch's keys and values. It must not depend on the memory that is free.


@dataclass(frozen=True, eq=False)
class Row:
    """A cell that has read its prompt. Its first step runs the prompt's last position once more."""

    layout: Layout
    caches: list[KeysValues]  # for every block
    edit: ModelEdit | None
    generation: Generation

    @property
    def position(self) -> int:
        return len(self.layout) - 1 + len(self.generation.tokens)

    @cached_property
    def columns(self) -> int:
        """Room for the prompt and the longest reply, rounded up so that prompts of about one length share a batch."""
        needed = len(self.layout) + self.layout.max_new_tokens
        multiple = max(32, 1 << needed.bit_length() >> 3)
        return needed + -needed % multiple

    @property
    def nbytes(self) -> int:
        keys, _ = self.caches[0]
        return 2 * len(self.caches) * self.columns * keys[:, :, 0].nbytes

    @cached_property
    def later_layout(self) -> Layout:
        """The layout of the blocks after the edit's layer."""
        return self.layout.blinded() if isinstance(self.edit, Knockout) else self.layout


class FixedQueue:
    """Holds rows back until memory is full, so that batches fill up."""

    def __init__(self, decoder: Decoder, capacity: int) -> None:
        self.decoder = decoder
        self.capacity = capacity
        self.rows: dict[tuple[int, Adapter | None], deque[Row]] = defaultdict(deque)
        self.nbytes = 0

    def add(self, row: Row) -> None:
        adapter = row.edit if isinstance(row.edit, Adapter) else None  # It acts on a whole batch.
        self.rows[row.columns, adapter].append(row)
        self.nbytes += row.nbytes
        if self.nbytes > self.capacity:
            self.flush()

    def flush(self) -> None:
        self.nbytes = 0
        while self.rows:
            (_, adapter), waiting = self.rows.popitem()
            batch = _Batch(self.decoder, waiting[0])
            with self.decoder.adapted(adapter):
                while waiting or batch.rows:
                    batch.fill(waiting)
                    batch.step()


class _Batch:
    """Slots that each hold one row until its reply ends."""

    def __init__(self, decoder: Decoder, like: Row) -> None:
        keys, _ = like.caches[0]
        _, heads, _, head_dim = keys.shape
        self.decoder = decoder
        self.size = min(MOST_ROWS[keys.device.type], max(1, MOST_BYTES // like.nbytes))
        self.columns = like.columns
        self.kinds = list(like.layout.frames)
        self.stores = keys.new_zeros(len(like.caches), 2, self.size, heads, self.columns, head_dim)
        self.rows: dict[int, Row] = {}  # by slot

    def fill(self, waiting: deque[Row]) -> None:
        free = [slot for slot in range(self.size) if slot not in self.rows]
        for slot in free[: len(waiting)]:
            row = self.rows[slot] = waiting.popleft()
            prompt = len(row.layout)
            self.stores[:, :, slot, :, prompt:] = 0  # A mask would not hide a number that is not finite.
            for store, (keys, values) in zip(self.stores, row.caches, strict=True):
                store[0, slot, :, :prompt] = keys[0, :, :prompt]
                store[1, slot, :, :prompt] = values[0, :, :prompt]

    def step(self) -> None:
        """Give every row its next token, and free the slots of those that end."""
        device = self.stores.device
        slots = torch.arange(self.size, device=device)
        positions = [self.rows[slot].position if slot in self.rows else 0 for slot in range(self.size)]
        columns = torch.tensor(positions, device=device)
        edited = defaultdict(list)  # slots, by the layer of their edit
        for slot, row in self.rows.items():
            if row.edit:
                edited[row.edit.layer].append(slot)

        hidden = self._inputs()
        masks = {kind: self._frame(kind) for kind in self.kinds}
        for block, store in zip(self.decoder.blocks, self.stores, strict=True):
            cos, sin, bias = masks[block.kind]
            queries, keys, values = block.open(hidden, cos, sin)
            store[0, slots, :, columns] = keys[:, :, 0]
            store[1, slots, :, columns] = values[:, :, 0]
            hidden = block.close(hidden, _attend(block, queries, store, bias))
            for slot in edited[block.layer]:
                self._apply_edit(slot, hidden, masks)

        logits = self.decoder.logits(hidden[:, 0])
        tokens = greedy(logits).tolist()
        for slot, row in list(self.rows.items()):
            row.generation.append(tokens[slot], logits[slot])
            if row.generation.has_ended:
                del self.rows[slot]

    def _inputs(self) -> Tensor:
        latest = [0] * self.size
        for slot, row in self.rows.items():
            if row.generation.tokens:
                latest[slot] = row.generation.tokens[-1]
        hidden: Tensor = self.decoder.embed(torch.tensor(latest, device=self.stores.device)[:, None])
        for slot, row in self.rows.items():
            if not row.generation.tokens:
                hidden[slot] = row.layout.embeddings[-1]
        return hidden

    def _frame(self, kind: str) -> tuple[Tensor, Tensor, Tensor]:
        """Each slot's angles and mask at its own position."""
        cos, sin = self.stores.new_zeros(2, self.size, 1, 1, self.stores.shape[-1])
        bias = self.stores.new_zeros(self.size, 1, 1, self.columns)
        for slot, row in self.rows.items():
            frame = row.layout.frames[kind]
            cos[slot] = frame.cos[row.position]
            sin[slot] = frame.sin[row.position]
            _mask(bias[slot], frame.visible, row.position)
        return cos, sin, bias

    def _apply_edit(self, slot: int, hidden: Tensor, masks: dict[str, tuple[Tensor, Tensor, Tensor]]) -> None:
        row = self.rows[slot]
        if isinstance(row.edit, Knockout):
            for kind, (_, _, bias) in masks.items():
                _mask(bias[slot], row.later_layout.frames[kind].visible, row.position)
        elif isinstance(row.edit, Steer) and not row.generation.tokens:
            steers_last_position = row.layout.tokens.select(row.edit.target)[-1]
            if steers_last_position:
                delta = torch.from_numpy(row.edit.delta).to(hidden)
                hidden[slot] = delta if row.edit.replaces else hidden[slot] + delta


def _mask(bias: Tensor, visible: Tensor, position: int) -> None:
    bias[..., : position + 1] = as_bias(visible[position, : position + 1], bias.dtype)
    bias[..., position + 1 :] = -torch.inf


def _attend(block: Block, queries: Tensor, store: Tensor, bias: Tensor) -> Tensor:
    keys, values = store
    grouped = queries.view(*keys.shape[:2], -1, block.head_dim)  # [slots, key heads, group, head_dim]
    weights = weigh(grouped @ keys.mT, bias, block.scale, block.softcap)
    return (weights @ values).view_as(queries)
