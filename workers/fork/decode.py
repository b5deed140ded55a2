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
from workers.fork.graphs import Replay
from workers.fork.layout import Layout
from workers.fork.prefill import KeysValues, Trunk
from workers.generation import Generation, greedy
from workers.intervention import Intervention, steers_at

# Each new shape costs a new kernel on a CPU, and a new graph on a GPU. So the store of generated tokens grows in steps,
# and ended branches are shed only once they are this share of the batch.
GROWTH = {"cpu": 8, "cuda": 128}
SHED_SHARE = {"cpu": 1 / 8, "cuda": 1 / 2}
JOINS_TWINS = {"cpu": True, "cuda": False}  # On a GPU, more rows cost less than changing shapes would.
TOKEN_MULTIPLE = 8
NARROW = 128  # Branches with up to this many positions of their own are decoded together.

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
        self.branches: list[Branch] = []
        self.nbytes = 0

    def add(self, branch: Branch) -> None:
        if not self.branches or self.branches[-1].trunk is not branch.trunk:
            self.nbytes += branch.trunk.nbytes
        self.branches.append(branch)
        per_token = branch.own[0, :, :, 0].nbytes * len(self.decoder.blocks)
        self.nbytes += branch.own.nbytes * max(branch.width, NARROW) // branch.width
        self.nbytes += per_token * branch.trunk.layout.max_new_tokens
        if self.nbytes > self.capacity:
            self.flush()

    def flush(self) -> None:
        # A batch is as wide as its widest branch, so a few question tokens are kept apart from a tiled image's.
        alike = defaultdict(list)
        for branch in self.branches:
            alike[((branch.width - 1) // NARROW).bit_length()].append(branch)
        self.branches = []
        self.nbytes = 0
        while alike:
            _decode(_Batch(self.decoder, self.kernels, alike.popitem()[1]))


def _decode(batch: "_Batch") -> None:
    live = list(range(len(batch.branches)))
    while live:
        logits = batch.step()
        tokens = greedy(logits).tolist()
        for row in live:
            batch.branches[row].generation.append(tokens[row], logits[row])
        live = [row for row in live if not batch.branches[row].generation.has_ended]
        if live and len(live) <= len(batch.branches) * (1 - SHED_SHARE[batch.device.type]):
            batch.keep(live)
            live = list(range(len(live)))


class _Twins:
    """Branches of one sample that have said the same so far have the same states, in the blocks before they fork."""

    def __init__(self, branches: Sequence[Branch], device: torch.device) -> None:
        self.last_twin = np.arange(len(branches))
        if JOINS_TWINS[device.type]:
            last_rows = {(branch.trunk, *branch.generation.tokens): row for row, branch in enumerate(branches)}
            self.last_twin[:] = [last_rows[branch.trunk, *branch.generation.tokens] for branch in branches]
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
        self.device = decoder.device
        self.steps = 0
        self.branches = sorted(branches, key=lambda branch: -len(branch.own))
        self.trunks = list(dict.fromkeys(branch.trunk for branch in self.branches))
        self.numbers = {trunk: number for number, trunk in enumerate(self.trunks)}
        self.length = max(len(trunk.layout) for trunk in self.trunks)
        self.width = max(branch.width for branch in branches)
        self.kinds = list(self.trunks[0].layout.frames)
        self.shared = [self._shared(index) for index in range(len(decoder.blocks))]
        self.own = [self._own(index) for index in range(len(decoder.blocks))]
        _, _, heads, _, head_dim = self.shared[0].shape
        self.generated = [store.new_zeros(2, len(branches), heads, 0, head_dim) for store in self.shared]
        self._grow()
        self._prepare()

    def _prepare(self) -> None:
        """Work out all that depends on the batch's shape."""
        self._assign_slots()
        self._prepare_steering()
        self.unseen = self._unseen()
        self.replay = Replay(self.decoder.graphs)

    def _assign_slots(self) -> None:
        """Lay the branches out as [samples, slots], so that a sample's branches read its trunk in one product."""
        counts = [0] * len(self.trunks)
        places = []
        for branch in self.branches:
            number = self.numbers[branch.trunk]
            places.append((number, counts[number]))
            counts[number] += 1
        self.slots = max(counts)
        self.sample, slot = torch.tensor(places, device=self.device).T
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
        kept = torch.tensor(rows, device=self.device)
        self.branches = [self.branches[row] for row in rows]
        for index, (own, generated) in enumerate(zip(self.own, self.generated, strict=True)):
            self.own[index] = own.index_select(1, kept[: sum(row < own.shape[1] for row in rows)])
            self.generated[index] = generated.index_select(1, kept)
        self._prepare()

    def _grow(self) -> None:
        """Make room for more generated tokens, and lay out each sample's angles and masks for them."""
        longest = max(trunk.layout.max_new_tokens for trunk in self.trunks)
        more = min(GROWTH[self.device.type], longest + -longest % TOKEN_MULTIPLE)
        for index, store in enumerate(self.generated):
            self.generated[index] = pad(store, (0, 0, 0, more))
        steps = torch.arange(self.steps, self.steps + more, device=self.device)
        frames = [self._frames(trunk.layout, steps) for trunk in self.trunks]
        self.cos, self.sin, self.bias = (torch.stack(part, dim=2) for part in zip(*frames, strict=True))
        self.grown_at = self.steps

    def _frames(self, layout: Layout, steps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A sample's angles and masks, each [steps, kinds of block, ...]."""
        frames = layout.frames.values()
        size = len(layout) + layout.max_new_tokens
        positions = (len(layout) + steps).clamp_max(size - 1)  # A sample with a lower limit has ended by then.
        cos = torch.stack([frame.cos[positions] for frame in frames], dim=1)
        sin = torch.stack([frame.sin[positions] for frame in frames], dim=1)
        visible = torch.stack([frame.visible[positions] for frame in frames], dim=1)
        before = self.length - len(layout)
        return cos, sin, as_bias(pad(visible, (before, self.columns - before - size)), cos.dtype)

    def step(self) -> Tensor:
        """Feed every branch its latest token, and return the logits of the next."""
        if self.steps == self.generated[0].shape[3]:
            self._grow()
            self._prepare()
        latest = [max(branch.generation.tokens[-1], 0) for branch in self.branches]
        positions = [len(branch.trunk.layout) + len(branch.generation.tokens) - 1 for branch in self.branches]
        hidden = self.decoder.embed(latest, positions)[:, None]
        place = torch.tensor([self.steps], device=self.device)
        frames = [
            part[self.steps - self.grown_at][:, self.sample, None, None] for part in (self.cos, self.sin, self.bias)
        ]
        self.steps += 1
        return self.replay(self._run, hidden, place, *frames)

    def _run(self, hidden: Tensor, place: Tensor, *frames: Tensor) -> Tensor:
        by_kind = dict(zip(self.kinds, zip(*frames, strict=True), strict=True))
        twins = _Twins(self.branches, self.device)
        for index, block in enumerate(self.decoder.blocks):
            cos, sin, bias = by_kind[block.kind]
            forked = self.own[index].shape[1]
            if self.unseen is not None:
                bias = torch.cat([bias[:forked].masked_fill(self.unseen[:forked], -torch.inf), bias[forked:]])
            distinct, copies = twins.rows(forked)
            hidden = hidden[distinct]
            opened = self.kernels.open(block, hidden, cos[distinct], sin[distinct])
            queries, keys, values = (part[copies] for part in opened)
            self.generated[index].index_copy_(3, place, torch.stack([keys, values]))
            attended = self._attend(index, block, queries, bias)
            hidden = self.kernels.close(block, hidden, attended[distinct])[copies]
            if index in self.steering:
                rows, intervention = self.steering[index]
                hidden[rows] = intervention(hidden[rows])
        return self.decoder.logits(hidden[:, 0])

    @property
    def columns(self) -> int:
        """Of the scores: the prompt, the generated tokens, and padding."""
        used = self.length + self.generated[0].shape[3]
        return used + -used % KEY_MULTIPLE[self.device.type]

    def _unseen(self) -> Tensor | None:
        """The image's columns, for the branches that are blind to it."""
        if not any(branch.blind for branch in self.branches):
            return None
        unseen = torch.zeros(len(self.branches), self.columns, dtype=torch.bool)
        for row, branch in enumerate(self.branches):
            is_image = torch.from_numpy(branch.trunk.layout.tokens.is_image)
            unseen[row, self.length - len(is_image) : self.length] = is_image & branch.blind
        return unseen[:, None, None].to(self.device)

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
