"""Idefics3 and SmolVLM: a chat turn with tiled images, read left to right."""

from dataclasses import replace
from typing import Any

from steering.errors import InputError
from steering.models.families import IMAGE_SETTINGS, Family
from steering.models.families.chat import UNCHECKED, template

TYPICAL_TILES = 13  # for a 4:3 photograph


def _token_side(config: dict[str, Any]) -> int:
    """The side, in pixels, of the square that becomes one token."""
    return int(config["vision_config"].get("patch_size", 32) * config.get("scale_factor", 2))


def _usual_tile_tokens(config: dict[str, Any]) -> int:
    side: int = config["vision_config"].get("image_size", 224) // _token_side(config)
    return side**2


def image_tokens(config: dict[str, Any], settings: dict[str, Any]) -> int:
    tiles = TYPICAL_TILES if settings.get("do_image_splitting", True) else 1
    return tiles * int(settings.get("image_seq_len", _usual_tile_tokens(config)))


def implied_settings(config: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """A tile of another size gives another number of tokens, which the processor does not work out for itself."""
    if "max_image_size" not in settings:
        return {}
    side, rest = divmod(settings["max_image_size"].get("longest_edge", 0), _token_side(config))
    if rest or side < 1:
        raise InputError(f"'max_image_size' needs a 'longest_edge' that is a multiple of {_token_side(config)}")
    return {} if side**2 == _usual_tile_tokens(config) else {"image_seq_len": side**2}


FAMILY = Family(
    images="optional",
    template=template,
    settings=IMAGE_SETTINGS | {"do_image_splitting": bool, "max_image_size": IMAGE_SETTINGS["size"]},
    image_tokens=image_tokens,
    implied_settings=implied_settings,
    reply_lead=" ",
)
SECOND = replace(FAMILY, refusals=UNCHECKED)  # SmolVLM2
