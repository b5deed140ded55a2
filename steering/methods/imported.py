"""A vector from a file, which is known by its numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from steering.identity import digest
from steering.methods import Activations, Floats
from steering.portable import Portable
from steering.vectors import Recipe

IMPORTED = "imported"


def stacked(vector: Portable) -> Floats:
    """[layers, width], with zeros where it has no direction."""
    directions = np.zeros((max(vector.directions) + 1, vector.width), np.float32)
    directions[list(vector.directions)] = list(vector.directions.values())
    return directions


def provenance_of(vector: Portable) -> dict[str, Any]:
    return {"method": IMPORTED, "width": vector.width, "numbers": digest(stacked(vector).tobytes())}


@dataclass(frozen=True)
class ImportedRecipe(Recipe):
    vector: Portable = field(repr=False)

    @property
    def provenance(self) -> dict[str, Any]:
        return provenance_of(self.vector)

    def derive(self, layers: Sequence[Activations] = ()) -> Floats:
        return stacked(self.vector)
