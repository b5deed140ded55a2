"""Pin a hub id or a folder to exact weights, and learn its shape, without loading it."""

import hashlib
import json
import platform
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from steering.cache import remembered
from steering.errors import InputError
from steering.families import STACKS, Family
from steering.hub import is_cached, local_folder, reaching
from steering.identity import digest
from steering.registry import FAMILIES
from steering.rows import read_text

OTHERWISE = "give a folder with its files"


@dataclass(frozen=True)
class Checkpoint:
    location: str | Path  # a hub id, or a folder
    revision: str  # the hub's commit, or a hash of the folder's files; empty if the hub could not be asked
    model_type: str
    stack_type: str
    width: int
    depth: int
    config: dict[str, Any] = field(compare=False, repr=False)
    trusted: bool = False  # to run code of its own

    @classmethod
    def of(cls, location: str | Path, revision: str, config: dict[str, Any], trusted: bool = False) -> "Checkpoint":
        text = config.get("text_config") or config
        stack_type = text.get("model_type", "")
        usual = STACKS.get(stack_type)
        width = text.get("hidden_size", usual and usual.width)
        depth = text.get("num_hidden_layers", usual and usual.depth)
        if not (width and depth):
            raise InputError(f"{location} is not a decoder whose config gives hidden_size and num_hidden_layers")
        return cls(location, revision, config.get("model_type", ""), stack_type, width, depth, config, trusted)

    @property
    def name(self) -> str:
        """What to call it in stored results, which hold no absolute path."""
        return self.location.name if isinstance(self.location, Path) else self.location

    @property
    def identity(self) -> str:
        return self.revision or self.name

    @property
    def parameters(self) -> int:
        """Roughly, in the language stack."""
        return 12 * self.width**2 * self.depth

    @property
    def family(self) -> Family:
        other = "other image-text" if {"vision_config", "text_config"} & self.config.keys() else "other text"
        family: Family = FAMILIES.load(self.model_type if self.model_type in FAMILIES.entries else other)
        return family

    @property
    def is_cached(self) -> bool:
        """Whether its download has at least begun."""
        files = "model.safetensors", "model.safetensors.index.json"
        return any(is_cached(str(self.location), self.revision, file) for file in files)

    def fetch(self) -> Path:
        """Return a folder with the weights, downloading them if this machine lacks them."""
        if isinstance(self.location, Path):
            if _revision_of(self.location, self.trusted) != self.revision:
                advice = "put the same files there on every node, or name a hub id"
                raise InputError(f"{self.location} is missing or holds other files on {platform.node()}: {advice}")
            return self.location
        from huggingface_hub import snapshot_download

        with reaching(self.location, OTHERWISE):
            wanted: dict[str, Any] = {"allow_patterns": _files(self.trusted), "ignore_patterns": "*/*"}
            return Path(snapshot_download(self.location, revision=self.revision, **wanted))


def pin(name: str, relative_to: Path, revision: str | None = None, trusted: bool = False) -> Checkpoint:
    if folder := local_folder(name, relative_to):
        if not any(folder.glob("*.safetensors")):
            raise InputError(f"{folder} holds no .safetensors weights")
        config_file, revision = folder / "config.json", _revision_of(folder, trusted)
    else:
        config_file = _hub_config(name, revision)
        revision = config_file.parent.name
    try:
        config = json.loads(read_text(config_file))
    except json.JSONDecodeError as error:
        raise InputError(f"{config_file}:{error.lineno}: {error.msg}") from error
    if not isinstance(config, dict):
        raise InputError(f"{config_file}: expected a JSON object")
    stack_type = (config.get("text_config") or config).get("model_type")
    if config.get("model_type") not in FAMILIES.entries or stack_type not in STACKS:
        config = _in_full(config, name, trusted)
    return Checkpoint.of(folder or name, revision, config, trusted)


def _in_full(config: dict[str, Any], name: str, trusted: bool) -> dict[str, Any]:
    """Have transformers fill in a config whose layout or defaults are not known here. Importing it takes seconds."""

    def fill_in() -> Any:
        from transformers import CONFIG_MAPPING

        if (kind := config.get("model_type")) in CONFIG_MAPPING:
            return json.loads(CONFIG_MAPPING[kind].from_dict(deepcopy(config)).to_json_string(use_diff=False))
        if "auto_map" not in config:
            raise InputError(f"transformers does not know the model type '{kind}'")
        if not trusted:
            raise InputError(f"{name} would run code of its own; if you trust it, set 'trust_remote_code: true'")
        return config

    return dict(remembered(("config", config, trusted, version("transformers")), fill_in))


def _files(trusted: bool) -> list[str]:
    """Never pickles."""
    return ["*.safetensors", "*.json", "*.jinja", "*.model", "*.txt", *["*.py"] * trusted]


def _revision_of(folder: Path, trusted: bool) -> str:
    return hash_files(sorted(file for pattern in _files(trusted) for file in folder.glob(pattern)))


def _hub_config(repo: str, revision: str | None) -> Path:
    """Prefer the cached revision, so that a push to the hub never sets aside a half-finished sweep."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    with reaching(repo, OTHERWISE):
        cached = try_to_load_from_cache(repo, "config.json", revision=revision)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repo, "config.json", revision=revision))


def hash_files(files: Sequence[Path]) -> str:
    """Weights are large, so the result is remembered until a file is touched."""

    def compute() -> str:
        hashes = []
        for file in files:
            with file.open("rb") as stream:
                hashes.append(file.name + hashlib.file_digest(stream, "sha256").hexdigest())
        return digest("".join(hashes).encode())

    try:
        return str(remembered([(str(file), file.stat().st_size, file.stat().st_ctime_ns) for file in files], compute))
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
