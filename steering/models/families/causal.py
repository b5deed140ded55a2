"""Text-only causal models, such as Llama, Gemma and Qwen."""

from collections.abc import Sequence
from typing import Any

from steering.models.families import Family
from steering.models.families.chat import UNCHECKED


def template(tokenizer: Any, pieces: Sequence[str]) -> str:
    text = "".join(pieces)
    if not tokenizer.chat_template:
        return f"{tokenizer.bos_token or ''}{text}"
    turn = [{"role": "user", "content": text}]
    # A model that can think aloud would spend a short reply on it.
    return str(tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False, enable_thinking=False))


FAMILY = Family(images="never", template=template)
OTHER = Family(images="never", template=template, refusals=UNCHECKED)
