"""Vector methods: each turns one layer's activations into one direction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Activations:
    """One layer's output at every token of a concept's sentences, but for position 0.

    For pairs there is one state for each side. The positive one is the anchor, and a pair counts as a sentence.
    """

    states: Floats  # [tokens, width]
    is_anchor: NDArray[np.bool_]  # [tokens]
    sentence: NDArray[np.intp]  # [tokens]: which sentence each is from
    tokens: list[str]

    @property
    def sentences(self) -> int:
        return int(self.sentence[-1]) + 1


def unit(vector: NDArray[np.floating]) -> Floats:
    return np.asarray(vector / np.linalg.norm(vector), np.float32)
