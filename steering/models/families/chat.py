"""Image-text models that take one chat turn."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from steering.models.families import IMAGE_SETTINGS, Family

UNCHECKED = {"vllm": "vLLM's version of this family has not been compared with transformers'"}
TYPICAL_PIXELS = 640 * 480


def template(processor: Any, pieces: Sequence[str], system: str) -> str:
    content = [{"type": "text", "text": pieces[0]}] if pieces[0] or len(pieces) == 1 else []
    for piece in pieces[1:]:
        content.append({"type": "image"})
        if piece:
            content.append({"type": "text", "text": piece})
    turns = [{"role": "system", "content": [{"type": "text", "text": system}]}] if system else []
    turns.append({"role": "user", "content": content})
    return str(processor.apply_chat_template(turns, add_generation_prompt=True))


def _qwen_tokens(config: dict[str, Any], settings: dict[str, Any]) -> int:
    pixels: int = min(TYPICAL_PIXELS, settings.get("max_pixels", TYPICAL_PIXELS))
    return pixels // (2 * int(config["vision_config"].get("patch_size", 14))) ** 2


def _family(image_tokens: Callable[[Any, Any], int], settings: dict[str, Any] = IMAGE_SETTINGS) -> Family:
    return Family("optional", template, settings, image_tokens, refusals=UNCHECKED)


GEMMA3 = replace(_family(lambda config, _: config.get("mm_tokens_per_image", 256)), has_one_image_size=True)
LLAVA = replace(_family(lambda config, _: config.get("image_seq_length", 576)), has_one_image_size=True)
QWEN = _family(_qwen_tokens, {"min_pixels": int, "max_pixels": int})  # Qwen2.5-VL would ignore `size`.
OTHER = replace(
    _family(lambda *_: 1000, IMAGE_SETTINGS | QWEN.settings | {"do_image_splitting": bool}),
    refusals=UNCHECKED | {"fork": "it has not been checked on this family"},
)
