"""Idefics3 and SmolVLM: a chat turn with tiled images, read left to right."""

from collections.abc import Sequence
from typing import Any

from steering.families import IMAGE_SETTINGS, Family

TYPICAL_TILES = 13  # for a 4:3 photograph


def encode(processor: Any, images: Sequence[Any], text: str) -> Any:
    content = [*({"type": "image"} for _ in images), {"type": "text", "text": text}]
    chat = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    return processor(text=chat, images=list(images) or None, add_special_tokens=False, return_tensors="pt")


def image_tokens(config: dict[str, Any], settings: dict[str, Any]) -> int:
    vision = config["vision_config"]
    side: int = vision.get("image_size", 224) // vision.get("patch_size", 32) // config.get("scale_factor", 2)
    return side**2 * (TYPICAL_TILES if settings.get("do_image_splitting", True) else 1)


FAMILY = Family(
    network_class="AutoModelForImageTextToText",
    processor_class="AutoProcessor",
    stack="model.text_model",
    images="optional",
    settings=IMAGE_SETTINGS | {"do_image_splitting", "max_image_size"},
    encode=encode,
    image_tokens=image_tokens,
)
