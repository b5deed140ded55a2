"""GemmaScope: an .npz file for each layer, width and sparsity."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from steering.vectors.saes import Format, Sae

CANONICAL_L0 = 100  # Of a layer's SAEs, Neuronpedia describes the one with about this many features active.


def find(files: Iterable[str], folder: Path | None, width: str) -> dict[int, tuple[str, ...]]:
    pattern = re.compile(rf"layer_(\d+)/width_{re.escape(width)}/average_l0_(\d+)/params\.npz")
    matches = filter(None, map(pattern.fullmatch, files))
    nearest_last = sorted(matches, key=lambda match: (-abs(int(match[2]) - CANONICAL_L0), -int(match[2])))
    return {int(match[1]): (match[0],) for match in nearest_last}


def load(files: Sequence[Path]) -> Sae:
    with np.load(files[0]) as file:
        arrays = {name.lower(): file[name].astype(np.float32, copy=False) for name in file}
    return Sae(arrays["w_enc"], arrays["b_enc"], arrays["w_dec"], arrays["threshold"])


FORMAT = Format(find, load)
