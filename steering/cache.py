"""This machine's cache of small things that are slow to get again."""

import hashlib
import json
import os
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from steering.errors import InputError
from steering.identity import digest, key


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "steering-orchestrator"


def put(path: Path, data: bytes) -> None:
    """Write a file of the cache so that no reader sees part of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_suffix(f".{secrets.token_hex(4)}.tmp")
    temporary.write_bytes(data)
    temporary.replace(path)


def _memo(subject: object) -> Path:
    return cache_folder() / f"{key(subject):016x}.json"


def is_remembered(subject: object) -> bool:
    return _memo(subject).exists()


def remembered(subject: object, compute: Callable[[], Any]) -> Any:
    """Compute a JSON-like value once on this machine."""
    memo = _memo(subject)
    with FileLock(memo.with_suffix(".lock")):
        if not memo.exists():
            put(memo, json.dumps(compute()).encode())
        return json.loads(memo.read_text())


def hash_files(files: Sequence[Path]) -> str:
    """Hash the files' names and contents. Weights are large, so the result is remembered until a file is touched."""

    def compute() -> str:
        hashes = []
        for file in files:
            with file.open("rb") as stream:
                hashes.append(file.name + hashlib.file_digest(stream, "sha256").hexdigest())
        return digest("".join(hashes).encode())

    try:
        stamps = [(str(file), file.stat().st_size, file.stat().st_ctime_ns) for file in files]
        return str(remembered(stamps, compute))
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
