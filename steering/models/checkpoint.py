"""Pin a hub id or a folder to exact weights, and learn its shape, without loading it."""

import json
import platform
from copy import deepcopy
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from steering.cache import hash_files, remembered
from steering.datasets.rows import read_json
from steering.errors import InputError
from steering.hub import HubFiles, local_folder, reaching
from steering.models.families import STACKS, Family
from steering.models.weights import Weights, weights_in, weights_on_hub
from steering.registry import FAMILIES

OTHERWISE = "give a folder with its files"
BYTES_PER_PARAMETER = {"float32": 4, "bfloat16": 2, "float16": 2}
# Beside its weights, a model needs the CUDA context, and room to answer one sample.
WORKING_BYTES = 1_500_000_000
WORKING_SHARE = 0.05


@dataclass(frozen=True)
class Checkpoint:
    location: str | Path  # a hub id, or a folder
    revision: str  # the hub's commit, or a hash of the folder's files; empty if the hub could not be asked
    model_type: str
    stack_type: str
    width: int
    depth: int
    config: dict[str, Any] = field(compare=False, repr=False)
    weights: Weights = field(compare=False, repr=False)
    trusted: bool = False  # to run code of its own
    bos: bool = True  # whether bare text gets a BOS even if the tokenizer would leave it out

    @classmethod
    def of(
        cls, location: str | Path, revision: str, config: dict[str, Any], weights: Weights, trusted: bool = False
    ) -> "Checkpoint":
        text = config.get("text_config") or config
        stack_type = text.get("model_type", "")
        usual = STACKS.get(stack_type)
        width = text.get("hidden_size") or text.get("n_embd", usual and usual.width)
        depth = text.get("num_hidden_layers") or text.get("n_layer", usual and usual.depth)
        if not (width and depth):
            raise InputError(f"{location} is not a decoder whose config gives its width and its number of layers")
        model_type = config.get("model_type", "")
        return cls(location, revision, model_type, stack_type, width, depth, config, weights, trusted)

    @property
    def name(self) -> str:
        """What to call it in stored results, which hold no absolute path."""
        return self.location.name if isinstance(self.location, Path) else self.location

    @property
    def identity(self) -> str:
        weights = self.revision or self.name
        return weights if self.bos else f"{weights} without BOS"

    @property
    def parameters(self) -> int:
        return sum(self.weights.values())

    @property
    def block_parameters(self) -> int:
        """Roughly how many are in the decoder blocks. It sets a CPU's threads, so another formula changes replies."""
        return 12 * self.width**2 * self.depth

    def weight_bytes(self, dtype: str) -> int:
        return self.parameters * BYTES_PER_PARAMETER[dtype]

    def gpu_bytes(self, dtype: str, gpus: int = 1) -> int:
        """The memory that must be free on each GPU that it spans."""
        return int(self.weight_bytes(dtype) / gpus * (1 + WORKING_SHARE)) + WORKING_BYTES

    @property
    def family(self) -> Family:
        other = "other image-text" if {"vision_config", "text_config"} & self.config.keys() else "other text"
        family: Family = FAMILIES.load(self.model_type if self.model_type in FAMILIES.entries else other)
        return family

    @property
    def hub_files(self) -> HubFiles | None:
        """Its weights, unless it is a folder."""
        if isinstance(self.location, Path):
            return None
        return HubFiles(self.location, self.revision, tuple(self.weights))

    def fetch(self) -> Path:
        """Return a folder with the model's files, downloading any that this machine lacks."""
        if isinstance(self.location, Path):
            if _revision_of(self.location, self.trusted) != self.revision:
                advice = "put the same files there on every node, or name a hub id"
                raise InputError(f"{self.location} is missing or holds other files on {platform.node()}: {advice}")
            return self.location
        from huggingface_hub import snapshot_download

        wanted = [*self.weights, *_small_files(self.trusted)]
        with reaching(self.location, OTHERWISE):
            folder = snapshot_download(
                self.location, revision=self.revision, allow_patterns=wanted, ignore_patterns="*/*"
            )
        return Path(folder)


def pin(name: str, relative_to: Path, revision: str | None = None, trusted: bool = False) -> Checkpoint:
    folder = local_folder(name, relative_to)
    if folder:
        config_file = folder / "config.json"
        weights = weights_in(folder)
        revision = _revision_of(folder, trusted)
    else:
        config_file = _hub_config(name, revision)
        weights = weights_on_hub(name, config_file.parent)
        revision = config_file.parent.name
    config = read_json(config_file)
    stack_type = (config.get("text_config") or config).get("model_type")
    if config.get("model_type") not in FAMILIES.entries or stack_type not in STACKS:
        config = _in_full(config, name, trusted)
    return Checkpoint.of(folder or name, revision, config, weights, trusted)


def _in_full(config: dict[str, Any], name: str, trusted: bool) -> dict[str, Any]:
    """Have transformers fill in a config whose layout or defaults are not known here. Importing it takes seconds."""

    def fill_in() -> Any:
        from transformers import CONFIG_MAPPING

        kind = config.get("model_type")
        if kind in CONFIG_MAPPING:
            filled = CONFIG_MAPPING[kind].from_dict(deepcopy(config))
            return json.loads(filled.to_json_string(use_diff=False))
        if "auto_map" not in config:
            raise InputError(f"transformers does not know the model type '{kind}'")
        if not trusted:
            raise InputError(f"{name} would run code of its own; if you trust it, set 'trust_remote_code: true'")
        return config

    return dict(remembered(("config", config, trusted, version("transformers")), fill_in))


def _small_files(trusted: bool) -> list[str]:
    """Patterns for the config, tokenizer and processor. None matches a pickle."""
    patterns = ["*.json", "*.jinja", "*.model", "*.txt"]
    return [*patterns, "*.py"] if trusted else patterns


def _revision_of(folder: Path, trusted: bool) -> str:
    patterns = ["*.safetensors", *_small_files(trusted)]
    return hash_files(sorted(file for pattern in patterns for file in folder.glob(pattern)))


def _hub_config(repo: str, revision: str | None) -> Path:
    """Prefer the cached revision, so that a push to the hub never sets aside a half-finished sweep."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    with reaching(repo, OTHERWISE):
        cached = try_to_load_from_cache(repo, "config.json", revision=revision)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repo, "config.json", revision=revision))
