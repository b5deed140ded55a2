"""What a cell does to a model or its prompt, as an engine is told it. None stands for the baseline."""

from collections.abc import Callable
from dataclasses import dataclass

from steering.vectors.methods import Floats


@dataclass(frozen=True, eq=False)
class Steer:
    """Add alpha x direction to the output of one block, at the target's prompt positions, or replace it with that."""

    direction: Floats
    layer: int
    alpha: float
    target: str
    replaces: bool = False

    @property
    def delta(self) -> Floats:
        return self.direction * self.alpha


@dataclass(frozen=True)
class Borrow:
    """Steer with the model's own state at the last position of another prompt, less that of a contrasting one."""

    donor: str
    contrast: str | None
    layer: int
    alpha: float
    target: str
    replaces: bool

    def steer(self, last_states: Callable[[str], Floats]) -> Steer:
        """`last_states` gives each block's output for a prompt: [layers, width]."""
        direction = last_states(self.donor)[self.layer]
        if self.contrast is not None:
            direction = direction - last_states(self.contrast)[self.layer]
        return Steer(direction, self.layer, self.alpha, self.target, self.replaces)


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
