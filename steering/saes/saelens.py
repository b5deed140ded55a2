"""Folders as SAELens saves them: cfg.json beside sae_weights.safetensors, anywhere under one folder."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from steering.errors import InputError
from steering.rows import read_text
from steering.saes import Format, Sae, read_safetensors

WEIGHTS, CONFIG = "sae_weights.safetensors", "cfg.json"
HOOK = re.compile(r"(?:blocks|.*layers)\.(\d+)(?:\.hook_resid_(pre|post))?")
SUPPORTED: dict[str, list[Any]] = {
    "architecture": ["standard", "jumprelu", "topk"],
    "normalize_activations": ["none", False],
}


def _settings(path: Path) -> dict[str, Any]:
    try:
        settings: dict[str, Any] = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: {error.msg}") from error
    for name, values in SUPPORTED.items():
        if (value := settings.get(name) or values[0]) not in values:
            raise InputError(f"{path}: {name} is '{value}', and only {', '.join(filter(None, values))} can be read")
    return settings | (settings.get("metadata") or {})


def find(files: Iterable[str], folder: Path | None, width: str) -> dict[int, tuple[str, ...]]:
    if not folder:
        raise InputError("SAELens folders are read from disk; download them, and give their folder as 'path'")
    layers: dict[int, tuple[str, ...]] = {}
    for weights in (file for file in files if Path(file).name == WEIGHTS):
        config = str(Path(weights).with_name(CONFIG))
        if not (hook := HOOK.fullmatch(name := str(_settings(folder / config).get("hook_name")))):
            raise InputError(f"{folder / config}: the hook '{name}' is not the residual stream between two blocks")
        layer = int(hook[1]) - (hook[2] == "pre")  # A block's input is the output of the one before.
        if (first := layers.setdefault(layer, (weights, config))[0]) != weights:
            raise InputError(f"{first} and {weights} both read layer {layer}; keep one in {folder}")
    return layers


def load(files: Sequence[Path]) -> Sae:
    arrays, settings = read_safetensors(files[0]), _settings(files[1])
    encoder, bias, decoder = arrays["W_enc"], arrays["b_enc"], arrays["W_dec"]
    if settings.get("apply_b_dec_to_input", True):
        bias = bias - arrays["b_dec"] @ encoder
    if settings.get("rescale_acts_by_decoder_norm"):
        lengths = np.linalg.norm(decoder, axis=1)
        encoder, bias, decoder = encoder * lengths, bias * lengths, decoder / lengths[:, None]
    top = settings.get("k") or (settings.get("activation_fn_kwargs") or {}).get("k")
    is_top_k = "topk" in (settings.get("architecture"), settings.get("activation_fn_str"))
    return Sae(encoder, bias, decoder, arrays.get("threshold", 0.0), int(top) if top and is_top_k else None)


FORMAT = Format(find, load)
