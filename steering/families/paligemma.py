"""PaliGemma2: image tokens, then the text, all attending to one another."""

from collections.abc import Sequence
from typing import Any

from steering.families import IMAGE_SETTINGS, Family


def encode(processor: Any, images: Sequence[Any], text: str) -> Any:
    inputs = processor(text=processor.image_token * len(images) + text, images=[list(images)], return_tensors="pt")
    inputs.pop("labels", None)
    return inputs


FAMILY = Family(
    network_class="AutoModelForImageTextToText",
    processor_class="AutoProcessor",
    stack="model.language_model",
    images="always",
    settings=IMAGE_SETTINGS,
    encode=encode,
    image_tokens=lambda config, settings: config["text_config"].get("num_image_tokens", 256),
)
