"""PaliGemma2: image tokens, then the text, all attending to one another."""

from collections.abc import Sequence
from typing import Any

from steering.models.families import IMAGE_SETTINGS, Family


def template(processor: Any, pieces: Sequence[str], system: str) -> str:
    """The model takes images only before the text, and has no system role. Its processor adds a newline."""
    *before_images, last = pieces
    images = "".join(processor.image_token for _ in before_images)
    return images + " ".join(filter(None, [*map(str.strip, before_images), last]))


FAMILY = Family(
    images="always",
    template=template,
    adds_bos=True,
    is_causal=False,
    has_one_image_size=True,
    reply_type=1,
    settings=IMAGE_SETTINGS,
    image_tokens=lambda config, settings: config["text_config"].get("num_image_tokens", 256),
    refusals={"vllm": "vLLM attends both ways over the image only, not over the question, so its replies differ"},
)
