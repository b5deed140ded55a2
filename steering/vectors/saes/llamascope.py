"""LlamaScope: weights and settings for each layer, trained on states scaled to a fixed mean length."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from steering.vectors.saes import Format, Sae, read_safetensors

WEIGHTS = re.compile(r"(.*-L(\d+)R-\d+x)/checkpoints/final\.safetensors")


def find(files: Iterable[str], folder: Path | None, width: str) -> dict[int, tuple[str, ...]]:
    return {int(m[2]): (m[0], f"{m[1]}/hyperparams.json") for m in map(WEIGHTS.fullmatch, files) if m}


def load(files: Sequence[Path]) -> Sae:
    arrays = read_safetensors(files[0])
    settings = json.loads(files[1].read_text())
    scale = settings["d_model"] ** 0.5 / settings["dataset_average_activation_norm"]["in"]
    encoder = arrays["encoder.weight"].T * scale
    decoder = arrays["decoder.weight"].T / scale
    return Sae(encoder, arrays["encoder.bias"], decoder, settings["jump_relu_threshold"] * scale)


FORMAT = Format(find, load)
