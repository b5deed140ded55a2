"""Image-text models that take one chat turn, with the images before the question."""

from typing import Any

from steering.families import IMAGE_SETTINGS, Family

UNCHECKED = {"vllm": "vLLM's version of this family has not been compared with transformers'"}
TYPICAL_PIXELS = 640 * 480


def template(processor: Any, images: int, text: str) -> str:
    content = [*[{"type": "image"}] * images, {"type": "text", "text": text}]
    return str(processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True))


def _qwen_tokens(config: dict[str, Any], settings: dict[str, Any]) -> int:
    pixels: int = min(TYPICAL_PIXELS, settings.get("max_pixels", TYPICAL_PIXELS))
    return pixels // (2 * int(config["vision_config"].get("patch_size", 14))) ** 2


GEMMA3 = Family(
    images="optional",
    template=template,
    settings=IMAGE_SETTINGS,
    image_tokens=lambda config, settings: config.get("mm_tokens_per_image", 256),
    refusals=UNCHECKED,
)
LLAVA = Family(
    images="optional",
    template=template,
    settings=IMAGE_SETTINGS,
    image_tokens=lambda config, settings: config.get("image_seq_length", 576),
    refusals=UNCHECKED,
)
QWEN = Family(
    images="optional",
    template=template,
    settings={"size": IMAGE_SETTINGS["size"], "min_pixels": int, "max_pixels": int},
    image_tokens=_qwen_tokens,
    refusals=UNCHECKED,
)
OTHER = Family(
    images="optional",
    template=template,
    settings=IMAGE_SETTINGS | QWEN.settings | {"do_image_splitting": bool},
    image_tokens=lambda config, settings: 1000,
    refusals=UNCHECKED | {"fork": "it has not been checked on this family"},
)
