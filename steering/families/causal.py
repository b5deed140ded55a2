"""Text-only causal models, such as Llama and Gemma 2."""

from collections.abc import Sequence
from typing import Any

from steering.families import Family


def encode(tokenizer: Any, images: Sequence[Any], text: str) -> Any:
    if tokenizer.chat_template:
        turn = [{"role": "user", "content": text}]
        text = tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)
    else:
        text = (tokenizer.bos_token or "") + text
    return tokenizer(text, add_special_tokens=False, return_token_type_ids=False, return_tensors="pt")


FAMILY = Family(
    network_class="AutoModelForCausalLM",
    processor_class="AutoTokenizer",
    stack="model",
    images="never",
    settings=frozenset(),
    encode=encode,
)
