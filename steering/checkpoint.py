"""Pin a hub id or a folder to exact weights, and learn its shape, without loading it."""

import hashlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from steering.errors import InputError, unknown
from steering.families import STACKS, Family
from steering.identity import digest, key
from steering.registry import FAMILIES
from steering.rows import read_text

# Or the hub's client calls home even when every file is cached. It reads this when it is imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

FILES = ["*.safetensors", "*.json", "*.jinja", "*.model", "*.txt"]  # No pickles, and no code.


@dataclass(frozen=True)
class Checkpoint:
    location: str | Path  # a hub id, or a folder
    revision: str  # the hub's commit, or a hash of the folder's files
    model_type: str
    stack_type: str
    width: int
    depth: int
    config: dict[str, Any] = field(compare=False, repr=False)

    @property
    def name(self) -> str:
        """What to call it in stored results, which hold no absolute path."""
        return self.location.name if isinstance(self.location, Path) else self.location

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
            return self.location
        from huggingface_hub import snapshot_download

        return Path(
            snapshot_download(self.location, revision=self.revision, allow_patterns=FILES, ignore_patterns=["*/*"])
        )


def pin(name: str, relative_to: Path, revision: str | None = None) -> Checkpoint:
    folder = (relative_to / Path(name).expanduser()).resolve()
    location: str | Path
    if folder.is_dir():
        if not any(folder.glob("*.safetensors")):
            raise InputError(f"{folder} holds no .safetensors weights")
        location, config_file, revision = folder, folder / "config.json", _hash_folder(folder)
    elif name.startswith(("/", ".", "~")):
        raise InputError(f"there is no folder {folder}")
    else:
        location, config_file = name, _hub_config(name, revision)
        revision = config_file.parent.name
    try:
        config = json.loads(read_text(config_file))
    except json.JSONDecodeError as error:
        raise InputError(f"{config_file}:{error.lineno}: {error.msg}") from error
    model_type = FAMILIES.check(config.get("model_type", ""))
    text_config = config.get("text_config", config)
    if (stack_type := text_config.get("model_type", "")) not in STACKS:
        raise InputError(unknown("language stack", stack_type, STACKS))
    width = text_config.get("hidden_size", STACKS[stack_type].width)
    depth = text_config.get("num_hidden_layers", STACKS[stack_type].depth)
    return Checkpoint(location, revision, model_type, stack_type, width, depth, config)


def _hub_config(repo: str, revision: str | None) -> Path:
    """Prefer the cached revision, so that a push to the hub never sets aside a half-finished sweep."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(repo, "config.json", revision=revision)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repo, "config.json", revision=revision))
    except errors.GatedRepoError as error:
        raise InputError(f"{repo} is gated: accept its terms on huggingface.co, then set HF_TOKEN") from error
    except (OSError, errors.EntryNotFoundError, errors.HFValidationError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"'{repo}' is neither a folder nor a model that the hub will serve ({reason})") from error


def _hash_folder(folder: Path) -> str:
    """Hash a model's files. Weights are large, so the result is remembered until a file is touched."""
    files = sorted(file for pattern in FILES for file in folder.glob(pattern))
    stamps = [(str(file), file.stat().st_size, file.stat().st_ctime_ns) for file in files]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "steering-orchestrator"
    memo = cache / f"{key(stamps):016x}"
    with FileLock(cache / "lock"):
        if not memo.exists() or not memo.stat().st_size:
            hashes = []
            for file in files:
                with file.open("rb") as stream:
                    hashes.append(file.name + hashlib.file_digest(stream, "sha256").hexdigest())
            memo.write_text(digest("".join(hashes).encode()))
        return memo.read_text()
