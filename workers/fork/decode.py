"""Decode many branches, of many samples, as one batch that sheds each when its reply ends."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from workers.edits import Knockout, ModelEdit, Steer
from workers.fork.attention import KEY_MULTIPLE, as_bias, weigh
from workers.fork.blocks import Block, Decoder, Kernels
from workers.fork.prefill import KeysValues, Trunk
from workers.generation import Generation, greedy
from workers.intervention import Intervention, steers_at

GROWTH = 8  # The store of generated tokens grows in steps, since each new shape costs a new CPU kernel.
NARROW = 128  # Branches with up to this many positions of their own are decoded together.
SHED_SHARE = 1 / 8  # Shedding copies the survivors' keys and values, so wait until this share has ended.

Rows = Tensor | slice


@dataclass(frozen=True, eq=False)
class Branch:
    """A cell that has read the prompt and has more to say."""

    trunk: Trunk
    own: Tensor  # keys and values where they differ from the trunk's: [last blocks, 2, heads, last positions, head_dim]
    generation: Generation  # It holds the first token.
    edit: ModelEdit

    @classmethod
    def cut(
        cls, trunk: Trunk, caches: Sequence[KeysValues], row: int, start: int, generation: Generation, edit: ModelEdit
    ) -> "Branch":
        """Take one row out of a batch that read the prompt from position `start`."""
        parts = [part[row, :, : len(trunk.layout) - start] for cache in caches for part in cache if row < len(part)]
        return cls(trunk, torch.stack(parts).unflatten(0, (-1, 2)), generation, edit)

    @property
    def width(self) -> int:
        return self.own.shape[3]

    @property
    def blind(self) -> bool:
        """To the image, in the blocks of `own`."""
        return isinstance(self.edit, Knockout)

    @property
    def reply_steer(self) -> Steer | None:
        return self.edit if isinstance(self.edit, Steer) and self.edit.steers_reply else None


class DecodeQueue:
    """Holds branches back until memory is full, since a step costs little more for many than for one."""

    def __init__(self, decoder: Decoder, kernels: Kernels, capacity: int) -> None:
        self.decoder = decoder
        self.kernels = kernels
        self.capacity = capacity
        self.alike: dict[int, _Waiting] = defaultdict(_Waiting)  # by class of width

    def add(self, branch: Branch) -> None:
        # A batch is as wide as its widest branch, so a few question tokens are kept apart from a tiled image's.
        width_class = ((branch.width - 1) // NARROW).bit_length()
        self.alike[width_class].add(branch)
        if sum(waiting.nbytes for waiting in self.alike.values()) > self.capacity:
            self.flush()

    def flush(self) -> None:
        while self.alike:
            _decode(_Batch(self.decoder, self.kernels, self.alike.popitem()[1].branches))


class _Waiting:
    """Branches that will form one batch, and the memory that it will take."""

    def __init__(self) -> None:
        self.branches: list[Branch] = []
        self.width = 0
        self.bytes_per_position = 0  # of the branches' own keys and values
        self.other_bytes = 0  # of the trunks and the longest replies

    @property
    def nbytes(self) -> int:
        return self.width * self.bytes_per_position + self.other_bytes

    def add(self, branch: Branch) -> None:
        trunk = branch.trunk
        if not self.branches or self.branches[-1].trunk is not trunk:
            self.other_bytes += trunk.nbytes
        self.branches.append(branch)
        self.width = max(self.width, branch.width)
        self.bytes_per_position += branch.own[:, :, :, 0].nbytes
        bytes_per_token = branch.own[0, :, :, 0].nbytes * len(trunk.caches)
        self.other_bytes += bytes_per_token * trunk.layout.max_new_tokens


def _decode(batch: "_Batch") -> None:
    live = list(range(len(batch.branches)))
    while live:
        logits = batch.step()
        tokens = greedy(logits).tolist()
        for row in live:
            batch.branches[row].generation.append(tokens[row], logits[row])
        live = [row for row in live if not batch.branches[row].generation.has_ended]
        if live and len(live) <= len(batch.branches) * (1 - SHED_SHARE):
            batch.keep(live)
            live = list(range(len(live)))


class _Twins:
    """Branches of one sample that have said the same so far have the same states, in the blocks before they fork."""

    def __init__(self, branches: Sequence[Branch], device: torch.device) -> None:
        last_rows = {(branch.trunk, *branch.generation.tokens): row for row, branch in enumerate(branches)}
        self.last_twin = np.array([last_rows[branch.trunk, *branch.generation.tokens] for branch in branches])
        self.device = device
        self.found: dict[int, tuple[Rows, Rows]] = {}

    def rows(self, forked: int) -> tuple[Rows, Rows]:
        """Return the rows that a block must run, and the place among them of each branch's states."""
        if forked not in self.found:
            sources = np.concatenate([np.arange(forked), self.last_twin[forked:]])
            distinct, copies = np.unique(sources, return_inverse=True)
            if len(distinct) == len(sources):
                self.found[forked] = slice(None), slice(None)
            else:
                self.found[forked] = (
                    torch.tensor(distinct, device=self.device),
                    torch.tensor(copies, device=self.device),
                )
        return self.found[forked]


class _Batch:
    """For each block, keys and values in three stores, each [2, rows, heads, positions, head_dim].

    `shared` has a row for each sample, and `generated` one for each branch. `own` overrides the last positions of
    `shared` for the branches that forked before that block, which come first. Prompts are aligned at their ends.
    """

    def __init__(self, decoder: Decoder, kernels: Kernels, branches: Sequence[Branch]) -> None:
        self.decoder = decoder
        self.kernels = kernels
        self.steps = 0
        self.branches = sorted(branches, key=lambda branch: -len(branch.own))
        self.trunks = list(dict.fromkeys(branch.trunk for branch in self.branches))
        self.numbers = {trunk: number for number, trunk in enumerate(self.trunks)}
        self.length = max(len(trunk.layout) for trunk in self.trunks)
        self.width = max(branch.width for branch in branches)
        self._assign_slots()
        self._prepare_steering()
        self.shared = [self._shared(index) for index in range(len(decoder.blocks))]
        self.own = [self._own(index) for index in range(len(decoder.blocks))]
        _, _, heads, _, head_dim = self.shared[0].shape
        self.generated = [store.new_zeros(2, len(branches), heads, 0, head_dim) for store in self.shared]

    def _assign_slots(self) -> None:
        """Lay the branches out as [samples, slots], so that a sample's branches read its trunk in one product."""
        counts = [0] * len(self.trunks)
        places = []
        for branch in self.branches:
            number = self.numbers[branch.trunk]
            places.append((number, counts[number]))
            counts[number] += 1
        self.slots = max(counts)
        self.sample, slot = torch.tensor(places, device=self.branches[0].own.device).T
        # Indices between [branches, heads] and [samples, heads, slots], both flattened. Empty slots repeat branch 0.
        heads = torch.arange(self.branches[0].own.shape[2], device=slot.device)
        self.from_slots = ((self.sample[:, None] * len(heads) + heads) * self.slots + slot[:, None]).flatten()
        self.to_slots = slot.new_zeros(len(self.trunks) * len(heads) * self.slots)
        self.to_slots[self.from_slots] = torch.arange(len(self.from_slots), device=slot.device)

    def _prepare_steering(self) -> None:
        """For each block, the rows whose generated tokens are steered after it, and how."""
        self.steering: dict[int, tuple[Tensor, Intervention]] = {}
        edits = [branch.reply_steer for branch in self.branches]
        like = self.branches[0].own
        for layer in {layer for edit in edits if edit for layer in edit.layers}:
            steers = steers_at(edits, layer)
            rows = torch.tensor(list(steers), device=like.device)
            self.steering[layer] = rows, Intervention(list(steers.values()), layer, like)

    def _shared(self, index: int) -> Tensor:
        prompts = [torch.stack(trunk.caches[index])[..., : len(trunk.layout), :] for trunk in self.trunks]
        return torch.cat([pad(prompt, (0, 0, self.length - prompt.shape[3], 0)) for prompt in prompts], dim=1)

    def _own(self, index: int) -> Tensor:
        from_end = len(self.decoder.blocks) - index
        forked = [branch for branch in self.branches if len(branch.own) >= from_end]
        shared = self.shared[index][..., -self.width :, :]
        store = shared.new_empty(2, len(forked), *shared.shape[2:])
        for row, branch in enumerate(forked):
            unchanged = self.width - branch.width
            store[:, row, :, unchanged:] = branch.own[-from_end]
            if unchanged:
                store[:, row, :, :unchanged] = shared[:, self.numbers[branch.trunk], :, :unchanged]
        return store

    def keep(self, rows: list[int]) -> None:
        kept = torch.tensor(rows, device=self.sample.device)
        self.branches = [self.branches[row] for row in rows]
        for index, (own, generated) in enumerate(zip(self.own, self.generated, strict=True)):
            self.own[index] = own.index_select(1, kept[: sum(row < own.shape[1] for row in rows)])
            self.generated[index] = generated.index_select(1, kept)
        self._assign_slots()
        self._prepare_steering()

    def step(self) -> Tensor:
        """Feed every branch its latest token, and return the logits of the next."""
        if self.steps % GROWTH == 0:
            room = self.generated[0].new_zeros(*self.generated[0].shape[:3], GROWTH, self.generated[0].shape[4])
            for index, store in enumerate(self.generated):
                self.generated[index] = torch.cat([store, room], dim=3)
        latest = [max(branch.generation.tokens[-1], 0) for branch in self.branches]
        positions = [len(branch.trunk.layout) + len(branch.generation.tokens) - 1 for branch in self.branches]
        hidden = self.decoder.embed(latest, positions)[:, None]
        frames = {kind: self._frame(kind) for kind in self.trunks[0].layout.frames}
        unseen = self._unseen()
        twins = _Twins(self.branches, self.sample.device)
        for index, block in enumerate(self.decoder.blocks):
            cos, sin, bias = frames[block.kind]
            forked = self.own[index].shape[1]
            if unseen is not None:
                bias = torch.cat([bias[:forked].masked_fill(unseen[:forked], -torch.inf), bias[forked:]])
            distinct, copies = twins.rows(forked)
            hidden = hidden[distinct]
            opened = self.kernels.open(block, hidden, cos[distinct], sin[distinct])
            queries, keys, values = (part[copies] for part in opened)
            self.generated[index][:, :, :, self.steps : self.steps + 1] = torch.stack([keys, values])
            attended = self._attend(index, block, queries, bias)
            hidden = self.kernels.close(block, hidden, attended[distinct])[copies]
            if index in self.steering:
                rows, intervention = self.steering[index]
                hidden[rows] = intervention(hidden[rows])
        self.steps += 1
        return self.decoder.logits(hidden[:, 0])

    @property
    def columns(self) -> int:
        """Of the scores: the prompt, the generated tokens, and padding."""
        used = self.length + self.generated[0].shape[3]
        return used + -used % KEY_MULTIPLE[self.sample.device.type]

    def _unseen(self) -> Tensor | None:
        """The image's columns, for the branches that are blind to it."""
        if not any(branch.blind for branch in self.branches):
            return None
        unseen = torch.zeros(len(self.branches), self.columns, dtype=torch.bool)
        for row, branch in enumerate(self.branches):
            is_image = torch.from_numpy(branch.trunk.layout.tokens.is_image)
            unseen[row, self.length - len(is_image) : self.length] = is_image & branch.blind
        return unseen[:, None, None].to(self.sample.device)

    def _frame(self, kind: str) -> tuple[Tensor, Tensor, Tensor]:
        """Each branch's angles and mask at this step."""
        rows = []
        for trunk in self.trunks:
            frame = trunk.layout.frames[kind]
            prompt = len(trunk.layout)
            at = min(prompt + self.steps, len(frame.cos) - 1)  # A sample with a lower limit has already ended.
            before = self.length - prompt
            visible = pad(frame.visible[at, : at + 1], (before, self.columns - before - at - 1))
            rows.append((frame.cos[at], frame.sin[at], as_bias(visible, frame.cos.dtype)))
        cos, sin, bias = (torch.stack(column)[self.sample, None, None] for column in zip(*rows, strict=True))
        return cos, sin, bias

    def _attend(self, index: int, block: Block, queries: Tensor, bias: Tensor) -> Tensor:
        shared = self.shared[index]
        own = self.own[index]
        generated = self.generated[index]
        forked = own.shape[1]
        overridden = slice(self.length - self.width, self.length)
        grouped = queries.view(len(queries), shared.shape[2], -1, block.head_dim)  # [branches, key heads, group, dim]

        recent = slice(self.length, self.length + generated.shape[3])
        padding = grouped.new_zeros(*grouped.shape[:3], bias.shape[3] - recent.stop)
        scores = torch.cat([self._by_sample(grouped, shared[0].mT), grouped @ generated[0].mT, padding], dim=-1)
        if forked:
            scores[:forked, ..., overridden] = grouped[:forked] @ own[0].mT
        weights = weigh(scores, bias, block.scale, block.softcap)

        attended = weights[..., recent] @ generated[1]
        if forked:
            attended[:forked] += weights[:forked, ..., overridden] @ own[1]
            weights[:forked, ..., overridden] = 0
        return (attended + self._by_sample(weights[..., : self.length], shared[1])).view_as(queries)

    def _by_sample(self, rows: Tensor, matrices: Tensor) -> Tensor:
        """Multiply [branches, heads, group, m] by each branch's own sample's part of [samples, heads, m, n]."""
        slotted = rows.flatten(0, 1).index_select(0, self.to_slots).view(*matrices.shape[:2], -1, rows.shape[3])
        products = (slotted @ matrices).view(len(self.to_slots), rows.shape[2], -1)
        return products.index_select(0, self.from_slots).view(*rows.shape[:3], -1)
