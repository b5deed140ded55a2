"""What steering does to hidden states. The engines `fork` and `reference`, and `steer`, all do it through this."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from workers.edits import Steer

SHORTEST = 1e-30  # A length is never divided by less.


class Intervention:
    """What some cells do to the output of one block. Each has its own row of the states."""

    def __init__(self, steers: Sequence[Steer], layer: int, like: Tensor) -> None:
        """`like` has the device and dtype of the states."""
        self.device = like.device
        self.deltas = self._by_row([steer.delta_at(layer) for steer in steers]).to(like.dtype)
        self.replaces = self._if_any([steer.operation == "replace" for steer in steers])
        self.keeps_norm = self._if_any([steer.keep_norm for steer in steers])
        self.shares_removed = self._if_any([np.float32(steer.share_removed) for steer in steers])
        if self.shares_removed is not None:
            directions = self._by_row([steer.direction_at(layer) for steer in steers]).float()
            self.units = directions / _lengths(directions)

    def _by_row(self, values: Sequence[object]) -> Tensor:
        return torch.from_numpy(np.array(values)).view(len(values), 1, -1).to(self.device)

    def _if_any(self, values: Sequence[object]) -> Tensor | None:
        return self._by_row(values) if any(values) else None

    def __call__(self, states: Tensor) -> Tensor:
        """Steer every position of [rows, positions, width]."""
        kept = states
        if self.replaces is not None:
            kept = torch.where(self.replaces, 0, states)
        if self.shares_removed is not None:
            components = (states.float() * self.units).sum(-1, keepdim=True)
            kept = (kept.float() - self.shares_removed * components * self.units).to(states.dtype)
        steered = kept + self.deltas
        if self.keeps_norm is None:
            return steered
        rescaled = steered.float() * (_lengths(states) / _lengths(steered))
        return torch.where(self.keeps_norm, rescaled.to(states.dtype), steered)


def _lengths(vectors: Tensor) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(vectors.float(), dim=-1, keepdim=True)
    return lengths.clamp_min(SHORTEST)


def steers_at(edits: Sequence[object], layer: int) -> dict[int, Steer]:
    """Return the edits that steer this block's output, by row."""
    return {row: edit for row, edit in enumerate(edits) if isinstance(edit, Steer) and layer in edit.layers}
