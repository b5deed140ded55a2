"""What every engine is asked, and what it answers. No torch here: the coordinator imports this."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from steering.checkpoint import Checkpoint
from steering.identity import key
from steering.methods import Floats
from steering.registry import Registry

ENGINES = Registry(
    "engine",
    {
        "fork": "workers.fork.engine:ForkEngine",
        "reference": "workers.reference:ReferenceEngine",
    },
)
# Raise an engine's version whenever a change could alter a reply, in any dtype.
VERSIONS = {"fork": 1, "reference": 1}
NOT_FINITE = "the logits are not finite; is alpha too large for this dtype?"


@dataclass(frozen=True)
class Setup:
    """A model as an engine runs it."""

    checkpoint: Checkpoint
    engine: str
    dtype: str
    device: str
    processor: dict[str, Any] = field(default_factory=dict, hash=False)

    @cached_property
    def key(self) -> int:
        engine = (self.engine, VERSIONS[self.engine])
        return key("setup", self.checkpoint.revision, engine, self.dtype, self.device, self.processor)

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
    fixed: bool = False  # run each cell alone and in one way, so that its reply does not depend on the others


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
