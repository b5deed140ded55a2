"""Text-only causal models, such as Llama, Gemma and Qwen."""

from collections.abc import Sequence
from typing import Any

from steering.models.families import Family
from steering.models.families.chat import UNCHECKED


def template(tokenizer: Any, pieces: Sequence[str], system: str) -> str:
    turns = [{"role": "system", "content": system}] if system else []
    turns.append({"role": "user", "content": "".join(pieces)})
    # A model that can think aloud would spend a short reply on it.
    return str(tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False, enable_thinking=False))


FAMILY = Family(images="never", template=template)
OTHER = Family(images="never", template=template, refusals=UNCHECKED)
