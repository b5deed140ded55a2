"""What every engine is asked, and what it answers. No torch here: the coordinator imports this."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from steering.checkpoint import Checkpoint
from steering.families import STACKS
from steering.identity import key
from steering.methods import Floats
from steering.registry import Registry

ENGINES = Registry(
    "engine",
    {
        "fork": "workers.fork.engine:ForkEngine",
        "reference": "workers.reference:ReferenceEngine",
        "vllm": "workers.vllm.engine:VllmEngine",
    },
)
# Raise an engine's version whenever a change could alter a reply, in any dtype.
VERSIONS = {"fork": 2, "reference": 1, "vllm": 1}
NOT_FINITE = "the logits are not finite; is alpha too large for this dtype?"


@dataclass(frozen=True)
class Setup:
    """A model as an engine runs it."""

    checkpoint: Checkpoint
    engine: str
    dtype: str
    device: str
    processor: dict[str, Any] = field(default_factory=dict, hash=False)
    options: dict[str, Any] = field(default_factory=dict, hash=False)  # for vLLM; its memory settings are in no key

    @cached_property
    def key(self) -> int:
        engine = (self.engine, VERSIONS[self.engine], self.devices, self.options.get("enforce_eager"))
        return key("setup", self.checkpoint.revision, engine, self.dtype, self.device, self.processor)

    @property
    def refusal(self) -> str | None:
        """Why this engine cannot run this model."""
        if self.engine == "fork" and not STACKS[self.checkpoint.stack_type].norms:
            return f"it cannot open {self.checkpoint.stack_type} blocks"
        return self.checkpoint.family.refusals.get(self.engine)

    @property
    def devices(self) -> int:
        """How many GPUs one copy of the model spans."""
        return int(self.options.get("tensor_parallel_size", 1))

    @property
    def weight_bytes(self) -> int:
        return self.checkpoint.parameters * (4 if self.dtype == "float32" else 2)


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
class Request:
    """One sample, and the cells to run on it. None stands for the baseline."""

    key: int  # equal keys promise equal images, text and length, so an engine may reuse what it computed
    images: tuple[bytes, ...]
    text: str
    max_new_tokens: int
    steers: Sequence[Steer | None]
    fixed: bool = False

    def runs_alone(self, steer: Steer | None) -> bool:
        """Below float32 a batch's shape can change a reply. Cells that must reproduce, or must equal the baseline,
        therefore run by themselves and always in the same way."""
        return self.fixed or steer is None or steer.alpha == 0


class Reply(NamedTuple):
    text: str | None = None
    error: str | None = None  # why there is no text
    margin: float | None = None  # for the baseline: how far its first token led the runner-up, in logits


class Engine(Protocol):
    @classmethod
    def load(cls, setup: Setup) -> "Engine": ...

    def answer(self, requests: Sequence[Request]) -> list[list[Reply]]:
        """Return a reply for every steer of every request. What cannot be answered has an error instead."""
        ...

    def close(self) -> None:
        """End whatever would outlive the engine."""
