"""Steering vectors: the recipe that identifies one, and the file that keeps it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import safetensors.numpy

from steering.checkpoint import Checkpoint
from steering.concepts import Sentence
from steering.identity import key
from steering.methods import Activations, Floats
from steering.registry import METHODS


@dataclass(frozen=True)
class Backbone:
    checkpoint: Checkpoint
    dtype: str


@dataclass(frozen=True)
class Recipe:
    """What to make of a concept's activations in a backbone."""

    backbone: Backbone
    sentences: tuple[Sentence, ...]
    method: str
    seed: int

    @property
    def provenance(self) -> dict[str, Any]:
        """All that can change the vector."""
        return {
            "revision": self.backbone.checkpoint.identity,
            "dtype": self.backbone.dtype,
            "sentences": sorted((sentence.text, sentence.anchor) for sentence in self.sentences),
            "method": self.method,
            "seed": self.seed,
        }

    @property
    def params(self) -> dict[str, Any]:
        """What tells it apart from others of its method and concept."""
        return {}

    def derive(self, layers: Sequence[Activations]) -> Any:
        """Return a direction for every layer: [layers, width]."""
        return np.stack([METHODS.load(self.method)(layer, self.seed) for layer in layers])

    @cached_property
    def key(self) -> int:
        return key("vector", self.provenance)

    @property
    def file_name(self) -> str:
        return f"{self.method}-{self.key:016x}.safetensors"


def to_safetensors(recipe: Recipe, directions: Floats) -> bytes:
    """Serialise `directions`, [layers, width], with the recipe as metadata."""
    provenance = {"backbone": recipe.backbone.checkpoint.name, **recipe.provenance}
    return safetensors.numpy.save({"directions": directions}, {"provenance": json.dumps(provenance)})


def from_safetensors(data: bytes) -> Floats:
    return safetensors.numpy.load(data)["directions"]
