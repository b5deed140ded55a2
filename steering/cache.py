"""This machine's cache of small things that are slow to get again."""

import json
import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from steering.identity import key


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "steering-orchestrator"


def put(path: Path, data: bytes) -> None:
    """Write a file of the cache so that no reader sees part of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (temporary := path.with_suffix(f".{secrets.token_hex(4)}.tmp")).write_bytes(data)
    temporary.replace(path)


def remembered(subject: object, compute: Callable[[], Any]) -> Any:
    """Compute a JSON-like value once on this machine."""
    memo = cache_folder() / f"{key(subject):016x}.json"
    with FileLock(memo.with_suffix(".lock")):
        if not memo.exists():
            put(memo, json.dumps(compute()).encode())
        return json.loads(memo.read_text())
