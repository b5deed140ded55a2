"""The control: a random direction at each layer, as long as the vector that it stands in for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steering.vectors.methods import Activations, Floats, unit
from steering.vectors.recipe import Recipe


@dataclass(frozen=True)
class RandomRecipe(Recipe):
    like: Recipe | None  # whose length it takes, or None for length 1

    @property
    def provenance(self) -> dict[str, Any]:
        return super().provenance | {"like": self.like and self.like.key}

    @property
    def params(self) -> dict[str, Any]:
        return {"seed": self.seed, "length": self.like.method if self.like else "unit"}

    def derive(self, layers: Sequence[Activations]) -> Floats:
        rng = np.random.default_rng(self.seed)
        lengths = np.linalg.norm(self.like.derive(layers), axis=1) if self.like else np.ones(len(layers), np.float32)
        return np.stack([unit(rng.normal(size=layers[0].states.shape[1:])) * length for length in lengths])
