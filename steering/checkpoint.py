"""Pin a hub id or a folder to exact weights, and learn its shape, without loading it."""

import hashlib
import json
import platform
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from steering.errors import InputError, unknown
from steering.families import STACKS, Family
from steering.hub import local_folder, reaching, remembered
from steering.identity import digest
from steering.registry import FAMILIES
from steering.rows import read_text

OTHERWISE = "give a folder with its files"
FILES = ["*.safetensors", "*.json", "*.jinja", "*.model", "*.txt"]  # No pickles, and no code.


@dataclass(frozen=True)
class Checkpoint:
    location: str | Path  # a hub id, or a folder
    revision: str  # the hub's commit, or a hash of the folder's files; empty if the hub could not be asked
    model_type: str
    stack_type: str
    width: int
    depth: int
    config: dict[str, Any] = field(compare=False, repr=False)

    @classmethod
    def of(cls, location: str | Path, revision: str, config: dict[str, Any]) -> "Checkpoint":
        model_type = FAMILIES.check(config.get("model_type", ""))
        text_config = config.get("text_config", config)
        if (stack_type := text_config.get("model_type", "")) not in STACKS:
            raise InputError(unknown("language stack", stack_type, STACKS))
        width = text_config.get("hidden_size", STACKS[stack_type].width)
        depth = text_config.get("num_hidden_layers", STACKS[stack_type].depth)
        return cls(location, revision, model_type, stack_type, width, depth, config)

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
        family: Family = FAMILIES.load(self.model_type)
        return family

    def fetch(self) -> Path:
        """Return a folder with the weights, downloading them if this machine lacks them."""
        if isinstance(self.location, Path):
            if _revision_of(self.location) != self.revision:
                advice = "put the same files there on every node, or name a hub id"
                raise InputError(f"{self.location} is missing or holds other files on {platform.node()}: {advice}")
            return self.location
        from huggingface_hub import snapshot_download

        with reaching(self.location, OTHERWISE):
            return Path(
                snapshot_download(self.location, revision=self.revision, allow_patterns=FILES, ignore_patterns="*/*")
            )


def pin(name: str, relative_to: Path, revision: str | None = None) -> Checkpoint:
    if folder := local_folder(name, relative_to):
        if not any(folder.glob("*.safetensors")):
            raise InputError(f"{folder} holds no .safetensors weights")
        config_file = folder / "config.json"
        revision = _revision_of(folder)
    else:
        config_file = _hub_config(name, revision)
        revision = config_file.parent.name
    try:
        return Checkpoint.of(folder or name, revision, json.loads(read_text(config_file)))
    except json.JSONDecodeError as error:
        raise InputError(f"{config_file}:{error.lineno}: {error.msg}") from error


def _revision_of(folder: Path) -> str:
    return hash_files(sorted(file for pattern in FILES for file in folder.glob(pattern)))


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
