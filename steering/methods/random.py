"""The control: a random direction at each layer, as long as the vector that it stands in for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steering.methods import Activations, Floats, unit
from steering.registry import METHODS
from steering.vectors import Recipe


@dataclass(frozen=True)
class RandomRecipe(Recipe):
    like: str | None  # the method whose length it takes, or None for length 1

    @property
    def provenance(self) -> dict[str, Any]:
        return super().provenance | {"like": self.like}

    @property
    def params(self) -> dict[str, Any]:
        return {"seed": self.seed, "length": self.like or "unit"}

    def derive(self, layers: Sequence[Activations]) -> Floats:
        rng = np.random.default_rng(self.seed)
        lengths = [np.linalg.norm(METHODS.load(self.like)(layer, self.seed)) if self.like else 1 for layer in layers]
        return np.stack([unit(rng.normal(size=layers[0].states.shape[1:])) * length for length in lengths])
