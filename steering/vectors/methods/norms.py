"""The norm of a model's residual stream at each layer, against which relative alphas are measured."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steering.concepts import built_in
from steering.vectors.methods import Activations, Floats
from steering.vectors.recipe import Backbone, Recipe

NORMS = "norms"


@dataclass(frozen=True)
class ResidualNorms(Recipe):
    @classmethod
    def of(cls, model: Backbone) -> "ResidualNorms":
        """The sentences are the same for every model and concept."""
        return cls(model, built_in("entity").sentences, NORMS, 0)

    def derive(self, layers: Sequence[Activations]) -> Floats:
        """[layers, 1]. The median, since a few tokens have norms a hundred times the others'."""
        return np.array([[np.median(np.linalg.norm(layer.states, axis=1))] for layer in layers], np.float32)


def rescaled(directions: Floats, norms: Floats) -> Floats:
    depth = min(len(directions), len(norms))
    lengths = np.linalg.norm(directions[:depth], axis=1, keepdims=True)
    return np.asarray(directions[:depth] * norms[:depth] / np.where(lengths, lengths, 1), np.float32)
