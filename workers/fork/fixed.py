"""Decode cells whose replies must reproduce, in batches of a fixed shape.

Below float32, a product's shape changes its rounding. So the linear layers always get the same number of rows, empty
ones too, and each row attends by itself. A reply then does not depend on which cells are beside it.
"""

from collections import defaultdict, deque
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from workers.edits import Adapter, Knockout, ModelEdit, Steer
from workers.fork.attention import KEY_MULTIPLE, as_bias, weigh
from workers.fork.blocks import Block, Decoder
from workers.fork.layout import Layout
from workers.fork.prefill import KeysValues
from workers.generation import Generation, greedy
from workers.intervention import Intervention

SLOTS = {"cpu": 8, "cuda": 32}  # More would make full batches quicker, and a lone baseline slower.


@dataclass(frozen=True, eq=False)
class Row:
    """A cell that has read its prompt."""

    layout: Layout
    caches: list[KeysValues]  # for every block
    edit: ModelEdit | None
    generation: Generation

    @property
    def nbytes(self) -> int:
        keys, _ = self.caches[0]
        positions = len(self.layout) + self.layout.max_new_tokens
        return 2 * len(self.caches) * positions * keys[:, :, 0].nbytes


class FixedQueue:
    """Holds rows back until memory is full, so that batches fill up."""

    def __init__(self, decoder: Decoder, capacity: int) -> None:
        self.decoder = decoder
        self.capacity = capacity
        self.rows: dict[Adapter | None, deque[Row]] = defaultdict(deque)  # An adapter acts on a whole batch.
        self.nbytes = 0

    def add(self, row: Row) -> None:
        self.rows[row.edit if isinstance(row.edit, Adapter) else None].append(row)
        self.nbytes += row.nbytes
        if self.nbytes > self.capacity:
            self.flush()

    def flush(self) -> None:
        self.nbytes = 0
        while self.rows:
            adapter, waiting = self.rows.popitem()
            with self.decoder.adapted(adapter):
                _decode(self.decoder, waiting)


def _decode(decoder: Decoder, waiting: deque[Row]) -> None:
    size = SLOTS[waiting[0].layout.embeddings.device.type]
    slots: list[_Slot] = []
    while waiting or slots:
        while waiting and len(slots) < size:
            slots.append(_Slot(waiting.popleft()))
        logits = _step(decoder, slots, size)
        for slot, token, of_slot in zip(slots, greedy(logits).tolist(), logits, strict=False):
            slot.generation.append(token, of_slot)
        slots = [slot for slot in slots if not slot.generation.has_ended]


def _step(decoder: Decoder, slots: list["_Slot"], size: int) -> Tensor:
    """Return the logits of each slot's next token, and after them those of the empty slots."""
    hidden = _filled([slot.begin_step(decoder) for slot in slots], size)
    angles = {}
    for kind in slots[0].layout.frames:
        cos = _filled([slot.layout.frames[kind].cos[slot.position, None, None] for slot in slots], size)
        sin = _filled([slot.layout.frames[kind].sin[slot.position, None, None] for slot in slots], size)
        angles[kind] = cos, sin

    for block in decoder.blocks:
        queries, keys, values = block.open(hidden, *angles[block.kind])
        new = torch.stack([keys, values], dim=1)
        attended = [slot.attend(block, queries[row], new[row]) for row, slot in enumerate(slots)]
        hidden = block.close(hidden, _filled(attended, size))
        for row, slot in enumerate(slots):
            slot.apply_edit(block.layer, hidden[row : row + 1])
    return decoder.logits(hidden[:, 0])


def _filled(rows: list[Tensor], size: int) -> Tensor:
    return torch.stack(rows + [torch.zeros_like(rows[0])] * (size - len(rows)))


class _Slot:
    """A row that is being decoded. Its first step runs the prompt's last position once more."""

    def __init__(self, row: Row) -> None:
        self.layout = row.layout
        self.edit = row.edit
        self.generation = row.generation
        self.blinded = row.layout.blinded() if isinstance(row.edit, Knockout) else None
        self.interventions: dict[int, Intervention] = {}
        if isinstance(row.edit, Steer):
            for layer in row.edit.layers:
                self.interventions[layer] = Intervention([row.edit], layer, row.layout.embeddings)
        self.multiple = KEY_MULTIPLE[row.layout.embeddings.device.type]
        prompt = len(row.layout)
        room = row.layout.max_new_tokens + self.multiple
        # For each block: [2, heads, positions, head_dim]
        self.stores = [pad(torch.cat(cache)[:, :, :prompt], (0, 0, 0, room)) for cache in row.caches]

    def begin_step(self, decoder: Decoder) -> Tensor:
        """Return the first block's input: [1, width]."""
        tokens = self.generation.tokens
        self.position = len(self.layout) - 1 + len(tokens)
        self._mask_as(self.layout)
        if not tokens:
            return self.layout.embeddings[-1:]
        return decoder.embed(tokens[-1:], [self.position])

    def _mask_as(self, layout: Layout) -> None:
        seen = self.position + 1
        self.biases = {}
        for kind, frame in layout.frames.items():
            visible = pad(frame.visible[self.position, :seen], (0, -seen % self.multiple))
            self.biases[kind] = as_bias(visible, frame.cos.dtype)

    def attend(self, block: Block, queries: Tensor, new: Tensor) -> Tensor:
        """`queries` is [heads, 1, head_dim], and `new` holds this position's keys and values."""
        bias = self.biases[block.kind]
        store = self.stores[block.layer]
        store[:, :, self.position : self.position + 1] = new
        keys, values = store[:, :, : len(bias)]
        grouped = queries.view(len(keys), -1, block.head_dim)  # [key heads, group, head_dim]
        weights = weigh(grouped @ keys.mT, bias, block.scale, block.softcap)
        return (weights @ values).view_as(queries)

    def apply_edit(self, layer: int, output: Tensor) -> None:
        """`output` is that block's, for this slot: [1, 1, width]."""
        if self.blinded and self.edit and layer == self.edit.layer:
            self._mask_as(self.blinded)
        elif layer in self.interventions and self.is_steered:
            output[:] = self.interventions[layer](output)

    @property
    def is_steered(self) -> bool:
        """Whether the position that it has reached is among its edit's targets."""
        assert isinstance(self.edit, Steer)
        if self.generation.tokens:
            return self.edit.steers_reply
        return bool(self.layout.tokens.select(self.edit.target)[-1])
