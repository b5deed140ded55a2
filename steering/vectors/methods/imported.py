"""A vector from a file, which is known by its numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from steering.identity import digest
from steering.vectors.files import VectorFile
from steering.vectors.methods import Activations, Floats
from steering.vectors.recipe import Recipe

IMPORTED = "imported"


def stacked(vector: VectorFile) -> Floats:
    """[layers, width], with zeros where it has no direction."""
    directions = np.zeros((max(vector.directions) + 1, vector.width), np.float32)
    directions[list(vector.directions)] = list(vector.directions.values())
    return directions


def provenance_of(vector: VectorFile) -> dict[str, Any]:
    return {"method": IMPORTED, "width": vector.width, "numbers": digest(stacked(vector).tobytes())}


@dataclass(frozen=True)
class ImportedRecipe(Recipe):
    vector: VectorFile = field(repr=False)

    reads_backbone = False

    @property
    def provenance(self) -> dict[str, Any]:
        return provenance_of(self.vector)

    def derive(self, layers: Sequence[Activations]) -> Floats:
        return stacked(self.vector)
