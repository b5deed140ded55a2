"""Decode cells whose replies must reproduce, in batches of a fixed shape.

Below float32, a product's shape changes its rounding. So a batch always has the same number of rows, empty ones too,
and a number of keys that each row's own length settles. A reply then does not depend on which cells are beside it.
"""

from collections import defaultdict, deque
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from workers.edits import Adapter, Knockout, ModelEdit, Steer
from workers.fork.attention import as_bias, weigh
from workers.fork.blocks import Block, Decoder
from workers.fork.layout import Layout
from workers.fork.prefill import KeysValues
from workers.generation import Generation, greedy
from workers.intervention import Intervention

SLOTS = {"cpu": 8, "cuda": 32}  # More would make full batches quicker, and a lone baseline slower.
FEWEST_COLUMNS = 128


@dataclass(frozen=True, eq=False)
class Row:
    """A cell that has read its prompt."""

    layout: Layout
    caches: list[KeysValues]  # for every block
    edit: ModelEdit | None
    generation: Generation

    @property
    def columns(self) -> int:
        """Room for its prompt and reply. It is rounded up, so that rows of about one length can share a batch."""
        positions = len(self.layout) + self.layout.max_new_tokens
        multiple = max(FEWEST_COLUMNS, 2 ** positions.bit_length() // 8)
        return positions + -positions % multiple

    @property
    def nbytes(self) -> int:
        keys, _ = self.caches[0]
        return 2 * len(self.caches) * self.columns * keys[:, :, 0].nbytes


class FixedQueue:
    """Holds rows back until memory is full, so that batches fill up."""

    def __init__(self, decoder: Decoder, capacity: int) -> None:
        self.decoder = decoder
        self.capacity = capacity
        self.rows: dict[tuple[Adapter | None, int], deque[Row]] = defaultdict(deque)
        self.nbytes = 0

    def add(self, row: Row) -> None:
        adapter = row.edit if isinstance(row.edit, Adapter) else None  # It acts on a whole batch.
        self.rows[adapter, row.columns].append(row)
        self.nbytes += row.nbytes
        if self.nbytes > self.capacity:
            self.flush()

    def flush(self) -> None:
        self.nbytes = 0
        while self.rows:
            (adapter, _), waiting = self.rows.popitem()
            with self.decoder.adapted(adapter):
                _decode(self.decoder, waiting)


def _decode(decoder: Decoder, waiting: deque[Row]) -> None:
    batch = _Batch(decoder, waiting[0], len(waiting))
    while waiting or batch.slots:
        while waiting and batch.vacant:
            batch.admit(waiting.popleft())
        logits = batch.step()
        tokens = greedy(logits).tolist()
        for number, slot in list(batch.slots.items()):
            slot.generation.append(tokens[number], logits[number])
            if slot.generation.has_ended:
                batch.release(number)


class _Batch:
    """Numbered slots, and for each block their keys and values: [2, slots, heads, columns, head_dim]."""

    def __init__(self, decoder: Decoder, first: Row, rows: int) -> None:
        self.decoder = decoder
        self.kinds = list(first.layout.frames)
        self.size = SLOTS[decoder.device.type]
        self.usable = min(rows, self.size)
        self.slots: dict[int, _Slot] = {}
        self.vacant = list(range(self.usable))
        self.numbers = torch.arange(self.usable, device=decoder.device)

        # Slots that will never be used need no memory of their own. They overlap the next block's, and only read it.
        starts = [block.layer * self.usable for block in decoder.blocks]
        keys, _ = first.caches[0]
        _, heads, _, head_dim = keys.shape
        memory = keys.new_zeros(2, starts[-1] + self.size, heads, first.columns, head_dim)
        self.stores = [memory[:, start : start + self.size] for start in starts]
        self.by_block = memory[:, : starts[-1] + self.usable].unflatten(1, (-1, self.usable))

    def admit(self, row: Row) -> None:
        number = self.vacant.pop()
        self.slots[number] = _Slot(row)
        prompt = len(row.layout)
        for own, parts in zip(self.by_block[:, :, number], zip(*row.caches, strict=True), strict=True):
            own[:, :, :prompt] = torch.cat([part[:, :, :prompt] for part in parts])
            own[:, :, prompt:] = 0  # A mask would not hide what an earlier row has left, if that is not finite.

    def release(self, number: int) -> None:
        del self.slots[number]
        self.vacant.append(number)

    def step(self) -> Tensor:
        """Return the logits of each slot's next token."""
        # An empty slot goes through the motions of another, and its results are not read.
        stand_in = next(iter(self.slots.values()))
        slots = [self.slots.get(number, stand_in) for number in range(self.size)]
        positions = [slot.position for slot in slots]
        hidden = self.decoder.embed([slot.latest_token for slot in slots], positions)[:, None]
        for number, slot in self.slots.items():
            if not slot.generation.tokens:
                hidden[number] = slot.layout.embeddings[-1]
        places = torch.tensor(positions[: self.usable], device=hidden.device)
        frames = {kind: _frame(slots, kind) for kind in self.kinds}

        for block in self.decoder.blocks:
            hidden = self._run(block, hidden, places, *frames[block.kind])
            for number, slot in self.slots.items():
                if block.layer in slot.interventions and slot.is_steered:
                    hidden[number] = slot.interventions[block.layer](hidden[number : number + 1])[0]
                if block.layer == slot.blind_after:
                    for kind, (_, _, bias) in frames.items():
                        bias[number] = slot.blind_biases[kind][slot.steps]
        return self.decoder.logits(hidden[:, 0])

    def _run(self, block: Block, hidden: Tensor, places: Tensor, cos: Tensor, sin: Tensor, bias: Tensor) -> Tensor:
        store = self.stores[block.layer]
        queries, keys, values = block.open(hidden, cos, sin)
        store[:, self.numbers, :, places] = torch.stack([keys, values], dim=1)[: self.usable, :, :, 0]
        grouped = queries.view(self.size, store.shape[2], -1, block.head_dim)  # [slots, key heads, group, head_dim]
        weights = weigh(grouped @ store[0].mT, bias, block.scale, block.softcap)
        return block.close(hidden, (weights @ store[1]).view_as(queries))


def _frame(slots: list["_Slot"], kind: str) -> tuple[Tensor, Tensor, Tensor]:
    """Each slot's angles and mask at this step."""
    cos = torch.stack([slot.layout.frames[kind].cos[slot.position] for slot in slots])
    sin = torch.stack([slot.layout.frames[kind].sin[slot.position] for slot in slots])
    bias = torch.stack([slot.biases[kind][slot.steps] for slot in slots])
    return cos[:, None, None], sin[:, None, None], bias[:, None, None]


class _Slot:
    """A row that is being decoded. Its first step runs the prompt's last position once more."""

    def __init__(self, row: Row) -> None:
        self.layout = row.layout
        self.edit = row.edit
        self.generation = row.generation
        self.biases = _biases(row.layout, row.columns)
        self.blind_after = row.edit.layer if isinstance(row.edit, Knockout) else None
        self.blind_biases = _biases(row.layout.blinded(), row.columns) if isinstance(row.edit, Knockout) else {}
        self.interventions: dict[int, Intervention] = {}
        if isinstance(row.edit, Steer):
            for layer in row.edit.layers:
                self.interventions[layer] = Intervention([row.edit], layer, row.layout.embeddings)

    @property
    def steps(self) -> int:
        return len(self.generation.tokens)

    @property
    def position(self) -> int:
        return len(self.layout) - 1 + self.steps

    @property
    def latest_token(self) -> int:
        return self.generation.tokens[-1] if self.steps else 0

    @property
    def is_steered(self) -> bool:
        """Whether the position that it has reached is among its edit's targets."""
        assert isinstance(self.edit, Steer)
        if self.steps:
            return self.edit.steers_reply
        return bool(self.layout.tokens.select(self.edit.target)[-1])


def _biases(layout: Layout, columns: int) -> dict[str, Tensor]:
    """For each kind of block, the mask of each step: [steps, columns]."""
    biases = {}
    for kind, frame in layout.frames.items():
        visible = frame.visible[len(layout) - 1 :]
        biases[kind] = as_bias(pad(visible, (0, columns - visible.shape[1])), frame.cos.dtype)
    return biases
