"""Content keys: the one function that decides whether two things are the same work."""

import hashlib
import json

VERSION = 1  # Raising this sets aside every stored answer.


def key(*parts: object) -> int:
    """Hash JSON-like parts to 63 bits, which fit a BIGINT column."""
    text = json.dumps([VERSION, *parts], sort_keys=True, separators=(",", ":"))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) >> 1


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
