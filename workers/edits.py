"""What a cell does to a model or its prompt, as an engine is told it. None stands for the baseline."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, Literal

import numpy as np

from steering.models.targets import REPLY_TARGETS
from steering.vectors.methods import Floats

Operation = Literal["add", "replace", "ablate", "clamp"]
Span = int | Literal["all"]
ALL_LAYERS: Final = "all"


def source_layers(layer: int, span: Span, depth: int) -> dict[int, int]:
    """For each block that a cell steers, return the layer whose vector acts there."""
    if span == ALL_LAYERS:
        return dict.fromkeys(range(depth), layer)
    return {block: block for block in range(layer, layer + span)}


@dataclass(frozen=True, eq=False)
class Steer:
    """Change the output of one block, or of several in a row, at the target's positions."""

    direction: Floats  # [width], or a row for each block from `layer` on
    layer: int
    alpha: float
    target: str
    operation: Operation = "add"
    keep_norm: bool = False

    @property
    def layers(self) -> range:
        span = len(self.direction) if self.direction.ndim == 2 else 1
        return range(self.layer, self.layer + span)

    @property
    def steers_reply(self) -> bool:
        return self.target in REPLY_TARGETS

    def direction_at(self, layer: int) -> Floats:
        return np.atleast_2d(self.direction)[layer - self.layer]

    def delta_at(self, layer: int) -> Floats:
        """What is added, once the operation has taken its part away."""
        return self.direction_at(layer) * (0.0 if self.operation == "ablate" else self.alpha)

    @property
    def share_removed(self) -> float:
        """Of a state's component along the direction."""
        return {"ablate": self.alpha, "clamp": 1.0}.get(self.operation, 0.0)


@dataclass(frozen=True)
class Borrow:
    """Steer with the model's own state at the last position of another prompt, less that of a contrasting one."""

    donor: str
    contrast: str | None
    layer: int
    alpha: float
    target: str
    operation: Operation

    def steer(self, last_states: Callable[[str], Floats]) -> Steer:
        """`last_states` gives each block's output for a prompt: [layers, width]."""
        direction = last_states(self.donor)[self.layer]
        if self.contrast is not None:
            direction = direction - last_states(self.contrast)[self.layer]
        return Steer(direction, self.layer, self.alpha, self.target, self.operation)


@dataclass(frozen=True)
class Knockout:
    """In every block after `layer`, hide the image tokens from all others, in the prompt and the reply."""

    layer: int


@dataclass(frozen=True, eq=False)
class Adapter:
    """Add x @ down.T @ up.T to some attention projections."""

    weights: dict[tuple[int, str], tuple[Floats, Floats]]  # block and projection -> down, and up with its scale

    @property
    def layer(self) -> int:
        """The last block that runs as it would without."""
        return min(block for block, _ in self.weights) - 1


@dataclass(frozen=True)
class Rewrite:
    """Ask this in place of the request's text."""

    text: str


ModelEdit = Steer | Knockout | Adapter
Edit = ModelEdit | Borrow | Rewrite
