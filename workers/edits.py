"""What a cell does to a model or its prompt, as an engine is told it. None stands for the baseline."""

from dataclasses import dataclass

from steering.methods import Floats


@dataclass(frozen=True, eq=False)
class Steer:
    """Add alpha x direction to the output of one block, at the target's prompt positions."""

    direction: Floats
    layer: int
    alpha: float
    target: str

    @property
    def delta(self) -> Floats:
        return self.direction * self.alpha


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
class Instruction:
    """Put these words before the question."""

    text: str


ModelEdit = Steer | Knockout | Adapter
Edit = ModelEdit | Instruction
