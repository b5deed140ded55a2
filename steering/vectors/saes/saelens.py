"""Folders as SAELens saves them: cfg.json beside sae_weights.safetensors, anywhere under one folder."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from steering.datasets.rows import read_json
from steering.errors import InputError
from steering.vectors.saes import Format, Sae, read_safetensors

WEIGHTS = "sae_weights.safetensors"
CONFIG = "cfg.json"
HOOK = re.compile(r"(?:blocks|.*layers)\.(\d+)(?:\.hook_resid_(pre|post))?")
RENAMED = {"hook_point": "hook_name", "activation_fn_str": "activation_fn"}  # by SAELens, before its version 6
# The first of each is the default.
SUPPORTED = {
    "architecture": ["standard", "jumprelu", "topk"],
    "activation_fn": ["relu", "topk"],
    "normalize_activations": ["none"],
}


def _settings(path: Path) -> dict[str, Any]:
    """Read a config of any version of SAELens, under today's names."""
    saved = read_json(path)
    nested = (saved.get("activation_fn_kwargs") or {}) | (saved.get("metadata") or {})
    settings = {RENAMED.get(name, name): value for name, value in (saved | nested).items()}
    for name, values in SUPPORTED.items():
        value = settings.get(name) or values[0]
        if value not in values:
            raise InputError(f"{path}: {name} is '{value}', and only {', '.join(values)} can be read")
    if settings.get("signed"):
        raise InputError(f"{path}: it keeps the top features of either sign, and only positive ones can be read")
    if _is_top_k(settings) and not settings.get("k"):
        raise InputError(f"{path}: it is a top-k SAE, but gives no k")
    return settings


def _is_top_k(settings: dict[str, Any]) -> bool:
    return "topk" in (settings.get("architecture"), settings.get("activation_fn"))


def find(files: Iterable[str], folder: Path | None, width: str) -> dict[int, tuple[str, ...]]:
    if not folder:
        raise InputError("SAELens folders are read from disk; download them, and give their folder as 'path'")
    layers: dict[int, tuple[str, ...]] = {}
    for weights in (file for file in files if Path(file).name == WEIGHTS):
        config = str(Path(weights).with_name(CONFIG))
        layer = _layer(folder / config)
        if layer in layers:
            raise InputError(f"{layers[layer][0]} and {weights} both read layer {layer}; keep one in {folder}")
        layers[layer] = (weights, config)
    return layers


def _layer(config: Path) -> int:
    name = str(_settings(config).get("hook_name"))
    hook = HOOK.fullmatch(name)
    if not hook:
        raise InputError(f"{config}: the hook '{name}' is not the residual stream between two blocks")
    block = int(hook[1])
    return block - 1 if hook[2] == "pre" else block  # A block's input is the output of the one before.


def load(files: Sequence[Path]) -> Sae:
    arrays = read_safetensors(files[0])
    settings = _settings(files[1])
    encoder = arrays["W_enc"]
    bias = arrays["b_enc"]
    decoder = arrays["W_dec"]
    if settings.get("apply_b_dec_to_input", True):
        bias = bias - arrays["b_dec"] @ encoder
    if settings.get("rescale_acts_by_decoder_norm"):
        lengths = np.linalg.norm(decoder, axis=1)
        encoder = encoder * lengths
        bias = bias * lengths
        decoder = decoder / lengths[:, None]
    top = int(settings["k"]) if _is_top_k(settings) else None
    return Sae(encoder, bias, decoder, arrays.get("threshold", 0.0), top)


FORMAT = Format(find, load)
