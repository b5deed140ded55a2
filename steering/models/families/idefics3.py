"""Idefics3 and SmolVLM: a chat turn with tiled images, read left to right."""

from dataclasses import replace
from typing import Any

from steering.models.families import IMAGE_SETTINGS, Family
from steering.models.families.chat import UNCHECKED, template

TYPICAL_TILES = 13  # for a 4:3 photograph


def image_tokens(config: dict[str, Any], settings: dict[str, Any]) -> int:
    vision = config["vision_config"]
    side: int = vision.get("image_size", 224) // vision.get("patch_size", 32) // config.get("scale_factor", 2)
    return side**2 * (TYPICAL_TILES if settings.get("do_image_splitting", True) else 1)


FAMILY = Family(
    images="optional",
    template=template,
    settings=IMAGE_SETTINGS | {"do_image_splitting": bool, "max_image_size": IMAGE_SETTINGS["size"]},
    image_tokens=image_tokens,
    reply_lead=" ",
)
SECOND = replace(FAMILY, refusals=UNCHECKED)  # SmolVLM2
