"""Steering vectors: the recipe that identifies one, and the file that keeps it."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import safetensors.numpy

from steering.checkpoint import Checkpoint
from steering.concepts import Sentence
from steering.identity import key
from steering.methods import Floats


@dataclass(frozen=True)
class Backbone:
    checkpoint: Checkpoint
    dtype: str


@dataclass(frozen=True)
class Recipe:
    backbone: Backbone
    sentences: tuple[Sentence, ...]
    method: str
    seed: int

    @property
    def provenance(self) -> dict[str, Any]:
        """All that can change the vector."""
        return {
            "revision": self.backbone.checkpoint.revision,
            "dtype": self.backbone.dtype,
            "sentences": sorted((sentence.text, sentence.anchor) for sentence in self.sentences),
            "method": self.method,
            "seed": self.seed,
        }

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
