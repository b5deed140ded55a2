"""Keep a user's text from acting as one of a model's control tokens, such as <|im_end|>."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from steering.cache import remembered
from steering.datasets.rows import read_json
from steering.errors import SampleError
from steering.hub import HubFiles
from steering.models.checkpoint import Checkpoint

# A tokenizer looks for control tokens first, and normalises the rest afterwards. So a character that only its
# normaliser removes hides a control token, and leaves no trace. This one is never assigned in Unicode.
JOINER = "\ufdd0"
MAY_BE_A_TOKEN = re.compile(r"<[^<>]+>|\[[^\[\]\s]+\]")


class Escaper:
    def __init__(self, tokenizer: Any) -> None:
        """This teaches the tokenizer to drop the joiner."""
        from tokenizers import normalizers

        self.tokenizer = tokenizer
        self.control = {number: str(token) for number, token in tokenizer.added_tokens_decoder.items() if token.special}
        spellings = sorted(self.control.values(), key=len, reverse=True)
        self.pattern = re.compile("|".join(map(re.escape, spellings)) or "(?!)")
        backend = getattr(tokenizer, "backend_tokenizer", None)
        if backend:
            others = [backend.normalizer] if backend.normalizer is not None else []
            backend.normalizer = normalizers.Sequence([normalizers.Replace(JOINER, ""), *others])

    def escape(self, text: str) -> str:
        escaped = self.pattern.sub(lambda token: f"{token[0][0]}{JOINER}{token[0][1:]}", text)
        if escaped != text:
            ids = self.tokenizer.encode(escaped, add_special_tokens=False)
            obeyed = [self.control[number] for number in ids if number in self.control and self.control[number] in text]
            if obeyed:
                raise SampleError(f"the question holds {obeyed[0]}, which this tokenizer cannot read as plain text")
        return escaped


def holds_control_token(checkpoint: Checkpoint, text: str) -> bool:
    """This needs no transformers, and reads the tokenizer's file only for a text that has brackets."""
    return bool(MAY_BE_A_TOKEN.search(text)) and any(token in text for token in _control_tokens(checkpoint))


@cache
def _control_tokens(checkpoint: Checkpoint) -> list[str]:
    def read() -> list[str]:
        config = _json_file(checkpoint, "tokenizer_config.json")
        added = list(config.get("added_tokens_decoder", {}).values())
        added = added or _json_file(checkpoint, "tokenizer.json").get("added_tokens", [])
        return [token["content"] for token in added if token.get("special")]

    return list(remembered(("control tokens", checkpoint.revision), read)) if checkpoint.revision else []


def _json_file(checkpoint: Checkpoint, name: str) -> dict[str, Any]:
    if isinstance(checkpoint.location, Path):
        file = checkpoint.location / name
        return read_json(file) if file.exists() else {}
    return read_json(HubFiles(checkpoint.location, checkpoint.revision, (name,)).download(name))
