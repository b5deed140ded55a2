"""Steering vectors: the recipe that identifies and makes one, and the file that keeps it."""

import json
import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import safetensors.numpy

from steering.concepts import Sentence
from steering.concepts.pairs import Pairs
from steering.errors import InputError
from steering.hub import HubFiles
from steering.identity import key
from steering.models.checkpoint import Checkpoint
from steering.plugins import Plugin
from steering.registry import METHODS
from steering.vectors.methods import Activations, Floats

# Raise a built-in method's version whenever a change could alter its vector.
VERSIONS = {"mean_shift": 1, "probe": 1, "pca": 1, "sae": 1, "random": 1, "norms": 1, "projection": 1}


@dataclass(frozen=True)
class Backbone:
    """The model from whose hidden states vectors are read."""

    checkpoint: Checkpoint
    dtype: str
    processor: dict[str, Any] = field(default_factory=dict, hash=False)  # its settings, if it is to read images


@dataclass(frozen=True)
class Recipe:
    """What to make of a concept's activations in a backbone."""

    backbone: Backbone
    sentences: tuple[Sentence, ...]
    method: str
    seed: int
    plugin: Plugin | None = field(default=None, kw_only=True)  # if the method is the user's own
    pairs: Pairs | None = field(default=None, kw_only=True)  # in place of sentences

    reads_backbone = True  # Otherwise `derive` needs no activations, and so no worker.

    @property
    def provenance(self) -> dict[str, Any]:
        """All that can change the vector."""
        provenance = {
            "revision": self.backbone.checkpoint.identity,
            "dtype": self.backbone.dtype,
            "sentences": sorted((sentence.text, sentence.anchor) for sentence in self.sentences),
            "method": self.method,
            "seed": self.seed,
        }
        if self.pairs:
            provenance |= {"pairs": self.pairs.key, "processor": self.backbone.processor}
        if self.plugin:
            provenance["code"] = self.plugin.key
        elif VERSIONS[self.method] > 1:  # Stored keys of version 1 do not name it.
            provenance["version"] = VERSIONS[self.method]
        return provenance

    @property
    def params(self) -> dict[str, Any]:
        """What tells it apart from others of its method and concept."""
        return {}

    @property
    def downloads(self) -> tuple[HubFiles, ...]:
        """What a machine must get from the hub before it can follow this recipe."""
        weights = self.backbone.checkpoint.hub_files
        return (weights,) if weights and self.reads_backbone else ()

    def derive(self, layers: Sequence[Activations]) -> Any:
        """Return a direction for every layer: [layers, width]."""
        return np.stack([self._direction(layer) for layer in layers])

    def _direction(self, layer: Activations) -> Floats:
        if not self.plugin:
            return np.asarray(METHODS.load(self.method)(layer, self.seed))
        made = np.asarray(self.plugin(deepcopy(layer), self.seed))  # Other recipes read these activations too.
        if made.shape != layer.states.shape[1:] or made.dtype.kind not in "fiu" or not np.isfinite(made).all():
            raise InputError(f"{self.method} must return {layer.states.shape[1]} finite numbers, not {made!r:.80}")
        return made.astype(np.float32)

    def encode(self, directions: Floats) -> bytes:
        """Return the file that keeps this recipe's vector."""
        origin = {"backbone": self.backbone.checkpoint.name} if self.reads_backbone else {}
        return to_safetensors(directions, origin | self.provenance)

    @cached_property
    def key(self) -> int:
        return key("vector", self.provenance)

    @cached_property
    def file_name(self) -> str:
        return file_name_of(self.method, self.provenance)


def file_name_of(method: str, provenance: dict[str, Any]) -> str:
    stem = re.sub(r"\W", "_", method)
    return f"{stem}-{key('vector', provenance):016x}.safetensors"


def to_safetensors(directions: Floats, provenance: dict[str, Any]) -> bytes:
    """Serialise `directions`, [layers, width]."""
    return safetensors.numpy.save({"directions": directions}, {"provenance": json.dumps(provenance)})


def from_safetensors(data: bytes) -> Floats:
    return safetensors.numpy.load(data)["directions"]
