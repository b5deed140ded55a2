"""Read the prompt: once for the unsteered trunk, and from its own layer onwards for each branch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from steering.vectors.methods import Floats
from workers.edits import ModelEdit
from workers.fork.attention import Mask, attend
from workers.fork.blocks import Block, Decoder, Kernels
from workers.fork.layout import Layout
from workers.intervention import Intervention, steers_at

KeysValues = tuple[Tensor, Tensor]  # each [rows, heads, positions, head_dim]
EAGER = Kernels()


class Span:
    """Positions `start` to `stop` of a layout, ready to go through blocks."""

    def __init__(self, layout: Layout, start: int, stop: int) -> None:
        self.start = start
        self.stop = stop
        frames = layout.frames.items()
        dtype = layout.embeddings.dtype
        self.angles = {kind: (f.cos[None, None, start:stop], f.sin[None, None, start:stop]) for kind, f in frames}
        self.masks = {kind: Mask(f.visible[start:stop, :stop], dtype) for kind, f in frames}
        self.injections = {layer: injection[start:stop] for layer, injection in layout.injections.items()}

    def run(
        self, block: Block, hidden: Tensor, past: KeysValues | None, kernels: Kernels, outputs: "Span | None" = None
    ) -> tuple[Tensor, KeysValues]:
        """Return the block's output, over `outputs` if only its last positions matter, and the new keys and values.

        `past` covers at least the positions before the span. If it holds one row, all rows share that.
        """
        if block.layer in self.injections:
            hidden = hidden + self.injections[block.layer]
        if outputs:
            skip = outputs.start - self.start
            kernels = EAGER
            queries, new_keys, new_values = block.open(hidden, *self.angles[block.kind], skip)
            hidden = hidden[:, skip:]
        else:
            queries, new_keys, new_values = kernels.open(block, hidden, *self.angles[block.kind])
        mask = (outputs or self).masks[block.kind]
        old_keys, old_values = past or (new_keys[:1], new_values[:1])
        keys = self._after(old_keys, new_keys, mask)
        values = self._after(old_values, new_values, mask)
        attended = attend(queries, keys, values, mask, block.scale, block.softcap, kernels.weigh)
        return kernels.close(block, hidden, attended), (new_keys, new_values)

    def _after(self, old: Tensor, new: Tensor, mask: Mask) -> Tensor:
        rows, heads, _, head_dim = new.shape
        before = old[:, :, : self.start].expand(rows, -1, -1, -1)
        return torch.cat([before, new, new.new_zeros(rows, heads, mask.padding, head_dim)], dim=2)


@dataclass(frozen=True, eq=False)
class Trunk:
    """The unsteered pass over the prompt, and perhaps over a draft of the reply."""

    layout: Layout
    inputs: list[Tensor]  # what each block reads, and then what the last one writes: [1, positions, width]
    caches: list[KeysValues]  # for each block

    def __len__(self) -> int:
        return self.inputs[0].shape[1]

    @property
    def nbytes(self) -> int:
        return len(self.inputs) * (self.inputs[0].nbytes + 2 * self.caches[0][0].nbytes)

    @classmethod
    def grow(cls, decoder: Decoder, layout: Layout, alike: "Trunk | None" = None) -> "Trunk":
        """`alike` has the same opening. The opening is always read apart, so that sharing it changes no rounding."""
        opening = layout.opening
        if not opening:
            return cls(layout, *_unsteered(decoder, Span(layout, 0, len(layout)), layout.embeddings[None], None))
        if not alike:
            alike = cls(layout, *_unsteered(decoder, Span(layout, 0, opening), layout.embeddings[None, :opening], None))
        return alike._continued(decoder, layout, opening, layout.embeddings[None, opening:])

    def last_states(self) -> Floats:
        """Each block's output at the last position: [layers, width]."""
        return torch.stack([state[0, -1] for state in self.inputs[1:]]).float().cpu().numpy()

    def with_draft(self, decoder: Decoder, draft: Sequence[int]) -> "Trunk":
        hidden = decoder.embed(draft, range(len(self), len(self) + len(draft)))[None]
        return self._continued(decoder, self.layout, len(self), hidden)

    def grafted(self, decoder: Decoder, layout: Layout) -> "Trunk":
        """The trunk of another prompt, which keeps the states of the opening that the two share."""
        size = min(len(layout), len(self.layout)) - 1
        same = (layout.embeddings[:size] == self.layout.embeddings[:size]).all(-1)
        start = layout.first_affected(int(same.cumprod(0).sum()))
        return self._continued(decoder, layout, start, layout.embeddings[None, start:])

    def _continued(self, decoder: Decoder, layout: Layout, start: int, hidden: Tensor) -> "Trunk":
        inputs, caches = _unsteered(decoder, Span(layout, start, start + hidden.shape[1]), hidden, self)
        return Trunk(
            layout,
            [_joined(old, start, new) for old, new in zip(self.inputs, inputs, strict=True)],
            [extended(old, start, new) for old, new in zip(self.caches, caches, strict=True)],
        )


def _joined(old: Tensor, start: int, new: Tensor) -> Tensor:
    before = old[..., :start, :].expand(len(new), *[-1] * (new.dim() - 1))
    return torch.cat([before, new], dim=-2)


def extended(old: KeysValues, start: int, new: KeysValues) -> KeysValues:
    return _joined(old[0], start, new[0]), _joined(old[1], start, new[1])


def _unsteered(
    decoder: Decoder, span: Span, hidden: Tensor, past: Trunk | None
) -> tuple[list[Tensor], list[KeysValues]]:
    inputs = []
    caches = []
    for index, block in enumerate(decoder.blocks):
        inputs.append(hidden)
        hidden, cache = span.run(block, hidden, past.caches[index] if past else None, EAGER)
        caches.append(cache)
    return [*inputs, hidden], caches


def first_block(decoder: Decoder, edit: ModelEdit) -> int:
    """The first block that a branch runs itself. All run the last one, so that all reach their logits the same way."""
    last = len(decoder.blocks) - 1
    return min(edit.layer + 1, last)


def branch(
    decoder: Decoder,
    trunk: Trunk,
    span: Span,
    outputs: Span,
    edits: Sequence[ModelEdit],
    kernels: Kernels,
    before: Sequence[KeysValues] | None = None,
) -> tuple[Tensor, list[KeysValues]]:
    """Run branches, sorted by layer, as one batch that each joins at its first block.

    Return their final states over `outputs`, and the keys and values of every block that any of them ran.
    `before` has those of a span that they have read already, and that ends where this one starts.
    """
    firsts = [first_block(decoder, edit) for edit in edits]
    last = len(decoder.blocks) - 1
    hidden = trunk.inputs[0][:0, span.start : span.stop]
    caches = []
    for index in range(firsts[0], last + 1):
        joining = firsts.count(index)
        if joining:
            state = trunk.inputs[index][:, span.start : span.stop]
            hidden = torch.cat([hidden, state.expand(joining, -1, -1)])
        _steer(hidden, edits, index - 1, trunk.layout, span)
        only = outputs if index == last else None
        if before:
            own = before[index - firsts[0]]
            size = own[0].shape[2]
            past = extended(trunk.caches[index], span.start - size, own)
            hidden, cache = span.run(decoder.blocks[index], hidden, past, kernels, only)
            cache = extended(own, size, cache)
        else:
            hidden, cache = span.run(decoder.blocks[index], hidden, trunk.caches[index], kernels, only)
        caches.append(cache)
    _steer(hidden, edits, last, trunk.layout, outputs)
    return hidden, caches


def _steer(hidden: Tensor, edits: Sequence[ModelEdit], layer: int, layout: Layout, span: Span) -> None:
    """Change, in place, the rows of a block's output whose edits steer it."""
    steers = steers_at(edits, layer)
    if not steers:
        return
    masks = np.zeros((len(steers), span.stop, 1), bool)
    for mask, steer in zip(masks, steers.values(), strict=True):
        mask[: len(layout), 0] = layout.tokens.select(steer.target)[: span.stop]
        mask[len(layout) :] = steer.steers_reply  # the draft
    is_target = torch.from_numpy(masks[:, span.start :]).to(hidden.device)
    states = hidden[list(steers)]
    steered = Intervention(list(steers.values()), layer, states)(states)
    hidden[list(steers)] = torch.where(is_target, steered, states)
