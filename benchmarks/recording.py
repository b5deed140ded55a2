"""A recorded board: what every cell of a grid made of every sample."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

BOARDS = Path(__file__).parent / "boards"


@dataclass(frozen=True)
class Recording:
    """Row 0 is the baseline. The others are in the order that breaks ties."""

    layers: np.ndarray  # [cells]
    alphas: np.ndarray
    golds: np.ndarray  # [samples]: the place of the right answer
    scores: np.ndarray  # [cells, samples]
    logprobs: np.ndarray  # [cells, samples, answers]: NaN where a reply gave no answer

    @classmethod
    def load(cls, file: Path) -> "Recording":
        return cls(**np.load(file))
