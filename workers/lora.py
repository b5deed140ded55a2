"""LoRA adapters: the recipe that identifies one, and its files, in peft's format."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import safetensors.numpy

from steering.datasets.samples import Sample
from steering.framing import CHAT, Framing
from steering.identity import key
from workers.edits import Adapter
from workers.engine import Setup

VERSION = 1  # Raise it when training changes.
PROJECTIONS = ("q_proj", "v_proj")
WEIGHTS = "adapter_model.safetensors"
CONFIG = "adapter_config.json"
DOWN = re.compile(r".*\.layers\.(\d+)\.self_attn\.(\w+)\.lora_A\.weight")


@dataclass(frozen=True)
class LoraRecipe:
    setup: Setup
    training: int  # the key of the samples and their gold answers
    layers: tuple[int, ...]
    rank: int
    alpha: float
    rate: float
    epochs: int
    dropout: float
    seed: int

    @property
    def params(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("rank", "alpha", "rate", "epochs", "dropout")}

    @cached_property
    def key(self) -> int:
        model = self.setup.checkpoint.identity, self.setup.dtype, self.setup.device, self.setup.processor
        return key("adapter", VERSION, model, self.training, self.layers, self.params, self.seed)

    @property
    def folder_name(self) -> str:
        return f"lora-{self.key:016x}"

    def adapter(self, weights: bytes) -> Adapter:
        arrays = safetensors.numpy.load(weights)
        scale = self.alpha / self.rank
        downs = filter(None, map(DOWN.fullmatch, arrays))
        return Adapter({(int(m[1]), m[2]): (arrays[m[0]], arrays[m[0].replace("_A.", "_B.")] * scale) for m in downs})


@dataclass(frozen=True)
class TrainingSample:
    """A sample, as it travels to a trainer."""

    id: str
    images: tuple[bytes, ...] = field(repr=False)
    prompt: str
    answer: str
    framing: Framing = CHAT

    @classmethod
    def of(cls, sample: Sample) -> "TrainingSample":
        images = tuple(picture.read() for picture in sample.pictures)
        return cls(sample.id, images, sample.prompt, sample.rubric.golds[0], sample.framing)


def training_key(samples: list[Sample]) -> int:
    lessons = [(sample.key, *sample.rubric.golds[:1]) for sample in samples]
    # Warehouses may hold adapters for bare text that were trained in the chat template.
    marks = ["bare"] if any(not sample.framing.chat for sample in samples) else []
    return key("lessons", lessons, *marks)
