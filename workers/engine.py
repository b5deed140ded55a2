"""What every engine is asked, and what it answers. No torch here: the coordinator imports this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

from steering.datasets.samples import Sample
from steering.framing import CHAT, Framing
from steering.identity import key
from steering.metrics.answers import Answer
from steering.models.checkpoint import Checkpoint
from steering.models.families import STACKS
from steering.registry import Registry
from workers.edits import Edit, Rewrite, Steer

if TYPE_CHECKING:
    from torch import Tensor

    from steering.models.model import Model
    from steering.models.preprocessor import Preprocessor, Prompt

ENGINES = Registry(
    "engine",
    {
        "fork": "workers.fork.engine:ForkEngine",
        "reference": "workers.reference:ReferenceEngine",
        "vllm": "workers.vllm.engine:VllmEngine",
    },
)
# Raise an engine's version if a change alters what a reply should be. All its stored answers then run again.
VERSIONS = {"fork": 3, "reference": 1, "vllm": 1}
# Raise this if a change only alters its rounding. Stored answers stay, but no new test reply is paired with them.
ROUNDINGS = {"fork": 3, "reference": 1, "vllm": 1}
# When `fork` compiles, counted in time spent on branches, so that a short job never waits for it. On a CPU it takes
# about 15 s and saves up to 7%. Kernels that an earlier run compiled take only 2 s to load.
COMPILE_AFTER_SECONDS = {"cpu": 240.0, "cuda": 60.0}
LOAD_KERNELS_AFTER_SECONDS = {"cpu": 30.0, "cuda": 10.0}
NOT_FINITE = "the logits are not finite; is alpha too large for this dtype?"
ALIKE_OPTIONS = "two options begin with the same token, so they have no likelihood of their own; list them by letter"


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
        return key("setup", self.checkpoint.identity, engine, self.dtype, self.device, self.processor)

    def load_model(self) -> "Model":
        model: Any = resolve_name("steering.models.model:Model")
        return cast("Model", model.load(self.checkpoint, self.dtype, self.device, self.processor))

    @property
    def refusal(self) -> str | None:
        """Why this engine cannot run this model."""
        if self.engine == "fork" and self.checkpoint.stack_type not in STACKS:
            return f"it cannot open {self.checkpoint.stack_type} blocks"
        return self.checkpoint.family.refusals.get(self.engine)

    @property
    def devices(self) -> int:
        """How many GPUs one copy of the model spans."""
        return int(self.options.get("tensor_parallel_size", 1))

    @property
    def gpu_bytes(self) -> int:
        return self.checkpoint.gpu_bytes(self.dtype, self.devices)


@dataclass(frozen=True)
class Request:
    """One sample, and the cells to run on it."""

    key: int  # equal keys promise that all but the edits are equal, so an engine may reuse what it computed
    images: tuple[bytes, ...]
    text: str
    max_new_tokens: int
    edits: Sequence[Edit | None]
    fixed: bool = False
    framing: Framing = CHAT
    watched: tuple[str, ...] = ()  # words whose probabilities are wanted
    answers: tuple[Answer, ...] = ()  # the question's fixed answers, whose log-probabilities are wanted
    answers_at_once: bool = False  # whether those are read at the first token, even if that begins no answer

    @classmethod
    def for_sample(cls, sample: Sample, edits: Sequence[Edit | None]) -> "Request":
        return cls(
            key=sample.key,
            images=tuple(picture.read() for picture in sample.pictures),
            text=sample.prompt,
            max_new_tokens=sample.max_new_tokens,
            edits=edits,
            fixed=sample.fixed,
            framing=sample.framing,
            watched=sample.watched,
            answers=sample.answer_set.answers,
            answers_at_once=sample.rubric.metric.reads_logprobs,
        )

    def prompt(self, preprocessor: "Preprocessor", text: str | None = None) -> "Prompt":
        """Its prompt, or the one that it would have with another text."""
        return preprocessor.prompt(self.images, self.text if text is None else text, self.max_new_tokens, self.framing)

    def text_for(self, edit: Edit | None) -> str:
        return edit.text if isinstance(edit, Rewrite) else self.text

    def must_reproduce(self, edit: Edit | None) -> bool:
        """Below float32 a batch's shape can change a reply. Cells that must reproduce, or must equal the baseline,
        therefore always run in the same shapes."""
        changes_nothing = edit is None or (isinstance(edit, Steer) and edit.alpha == 0)
        return self.fixed or bool(self.watched) or changes_nothing


class Reply(NamedTuple):
    text: str | None = None
    error: str | None = None  # why there is no text
    logprobs: dict[str, float] | None = None  # of the fixed answers, at the first token that begins one
    probabilities: list[float] | None = None  # of the watched words
    is_cut: bool = False  # whether it ran into `max_new_tokens`


class Engine(Protocol):
    @classmethod
    def load(cls, setup: Setup) -> "Engine": ...

    def answer(self, requests: Sequence[Request]) -> list[list[Reply]]:
        """Return a reply for every edit of every request. What cannot be answered has an error instead."""
        ...

    def reply_logits(self, request: Request, reply: Sequence[int]) -> Iterator["Tensor"]:
        """For each edit, yield the logits from which each token of this reply would be chosen: [tokens, vocabulary]."""
        raise NotImplementedError

    def close(self) -> None:
        """End whatever would outlive the engine. Most have nothing."""
        return
