"""A decoding batch of a fixed shape.

Below float32, a product's shape changes its rounding. So a batch always has the same number of rows, empty ones too,
and a number of keys that each row's own length settles. A reply then does not depend on which cells are beside it.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from workers.edits import Knockout, ModelEdit, Steer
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
    # A live view of the replies of the question's cells in ordinary batches. More may join after this row is made.
    others: Collection[Generation]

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


class Slot:
    """A row that is being decoded. Its first step runs the prompt's last position once more."""

    def __init__(self, number: int, row: Row) -> None:
        self.number = number
        self.layout = row.layout
        self.edit = row.edit
        self.generation = row.generation
        self.others = row.others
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

    def inputs(self, guesses: Sequence[int] = ()) -> list["Input"]:
        """Its latest token, and then as many of the guesses as its reply has room for."""
        latest = self.generation.tokens[-1] if self.steps else 0
        steps = range(self.steps, self.layout.max_new_tokens)
        return [Input(self, step, token) for step, token in zip(steps, [latest, *guesses], strict=False)]


@dataclass(frozen=True)
class Input:
    """The token that a slot reads at one of its steps."""

    slot: Slot
    step: int
    token: int

    @property
    def position(self) -> int:
        return len(self.slot.layout) - 1 + self.step

    @property
    def is_steered(self) -> bool:
        """Whether its position is among the targets of its slot's edit."""
        edit = self.slot.edit
        assert isinstance(edit, Steer)
        if self.step:
            return edit.steers_reply
        return bool(self.slot.layout.tokens.select(edit.target)[-1])

    @property
    def is_next(self) -> bool:
        """Whether the reply has come to this very token, so that what is predicted from it counts."""
        generation = self.slot.generation
        if generation.has_ended or self.step != self.slot.steps:
            return False
        return not self.step or generation.tokens[-1] == self.token


class FixedBatch:
    """Numbered slots, and for each block their keys and values: [2, slots, heads, columns, head_dim]."""

    def __init__(self, decoder: Decoder, first: Row, rows: int) -> None:
        self.decoder = decoder
        self.kinds = list(first.layout.frames)
        self.size = SLOTS[decoder.device.type]
        self.slots: dict[int, Slot] = {}
        usable = min(rows, self.size)
        self.vacant = list(range(usable))

        # Slots that will never be used need no memory of their own. They overlap the next block's, and only read it.
        starts = [block.layer * usable for block in decoder.blocks]
        keys, _ = first.caches[0]
        _, heads, _, head_dim = keys.shape
        memory = keys.new_zeros(2, starts[-1] + self.size, heads, first.columns, head_dim)
        self.stores = [memory[:, start : start + self.size] for start in starts]
        self.by_block = memory[:, : starts[-1] + usable].unflatten(1, (-1, usable))

    def admit(self, row: Row) -> None:
        number = self.vacant.pop()
        self.slots[number] = Slot(number, row)
        prompt = len(row.layout)
        for own, parts in zip(self.by_block[:, :, number], zip(*row.caches, strict=True), strict=True):
            own[:, :, :prompt] = torch.cat([part[:, :, :prompt] for part in parts])
            own[:, :, prompt:] = 0  # A mask would not hide what an earlier row has left, if that is not finite.

    def step(self) -> None:
        """Add a token to each slot's reply."""
        inputs = {number: slot.inputs()[0] for number, slot in self.slots.items()}
        self._advance(_Step(self, inputs, has_guesses=False))

    def step_with_guesses(self, guesses: Mapping[int, Sequence[int]]) -> None:
        """Add a token to each slot's reply, and another for each of its guesses, up to the first that is wrong.

        Each guess takes a row of the batch, and is computed exactly as it would be in a step of its own.
        """
        inputs = [each for number, slot in self.slots.items() for each in slot.inputs(guesses[number])]
        self._advance(_Step(self, dict(enumerate(inputs)), has_guesses=True))

    def _advance(self, step: "_Step") -> None:
        logits = step.logits()
        tokens = greedy(logits).tolist()
        for row, each in step.inputs.items():
            if each.is_next:
                each.slot.generation.append(tokens[row], logits[row])
        for number, slot in list(self.slots.items()):
            if slot.generation.has_ended:
                del self.slots[number]
                self.vacant.append(number)


class _Step:
    """One pass of a batch through the blocks. Without guesses, each slot's input is in the row of its number."""

    def __init__(self, batch: FixedBatch, inputs: dict[int, Input], has_guesses: bool) -> None:
        self.batch = batch
        self.inputs = inputs  # by row
        self.has_guesses = has_guesses
        # An empty row goes through the motions of another, and its results are not read.
        stand_in = next(iter(inputs.values()))
        self.all_inputs = [inputs.get(row, stand_in) for row in range(batch.size)]
        device = batch.decoder.device
        self.slots = torch.tensor([each.slot.number for each in self.all_inputs], device=device)
        self.used_rows = torch.tensor(list(inputs), device=device)
        self.used_slots = self.slots[self.used_rows]
        self.used_positions = torch.tensor([each.position for each in inputs.values()], device=device)

    def logits(self) -> Tensor:
        decoder = self.batch.decoder
        tokens = [each.token for each in self.all_inputs]
        positions = [each.position for each in self.all_inputs]
        hidden = decoder.embed(tokens, positions)[:, None]
        for row, each in self.inputs.items():
            if not each.step:
                hidden[row] = each.slot.layout.embeddings[-1]
        frames = {kind: _frame(self.all_inputs, kind) for kind in self.batch.kinds}

        for block in decoder.blocks:
            hidden = self._run(block, hidden, *frames[block.kind])
            for row, each in self.inputs.items():
                slot = each.slot
                if block.layer in slot.interventions and each.is_steered:
                    hidden[row] = slot.interventions[block.layer](hidden[row : row + 1])[0]
                if block.layer == slot.blind_after:
                    for kind, (_, _, bias) in frames.items():
                        bias[row] = slot.blind_biases[kind][each.step]
        return decoder.logits(hidden[:, 0])

    def _run(self, block: Block, hidden: Tensor, cos: Tensor, sin: Tensor, bias: Tensor) -> Tensor:
        store = self.batch.stores[block.layer]
        queries, keys, values = block.open(hidden, cos, sin)
        new = torch.stack([keys, values], dim=1)[self.used_rows, :, :, 0]
        store[:, self.used_slots, :, self.used_positions] = new
        if self.has_guesses:
            store = self._by_row(store)
        grouped = queries.view(len(hidden), store.shape[2], -1, block.head_dim)  # [rows, key heads, group, head_dim]
        weights = weigh(grouped @ store[0].mT, bias, block.scale, block.softcap)
        return block.close(hidden, (weights @ store[1]).view_as(queries))

    def _by_row(self, store: Tensor) -> Tensor:
        """Copy each row's keys and values from its slot, without those of later guesses, which may not be finite."""
        copies = store.index_select(1, self.slots)
        for row, each in self.inputs.items():
            copies[:, row, :, each.position + 1 :] = 0
        return copies


def _frame(inputs: Sequence[Input], kind: str) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's angles and mask."""
    cos = torch.stack([each.slot.layout.frames[kind].cos[each.position] for each in inputs])
    sin = torch.stack([each.slot.layout.frames[kind].sin[each.position] for each in inputs])
    bias = torch.stack([each.slot.biases[kind][each.step] for each in inputs])
    return cos[:, None, None], sin[:, None, None], bias[:, None, None]


def _biases(layout: Layout, columns: int) -> dict[str, Tensor]:
    """For each kind of block, the mask of each step: [steps, columns]."""
    biases = {}
    for kind, frame in layout.frames.items():
        visible = frame.visible[len(layout) - 1 :]
        biases[kind] = as_bias(pad(visible, (0, columns - visible.shape[1])), frame.cos.dtype)
    return biases
