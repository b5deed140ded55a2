"""PaliGemma2: image tokens, then the text, all attending to one another."""

from steering.families import IMAGE_SETTINGS, Family

FAMILY = Family(
    images="always",
    template=lambda processor, images, text: processor.image_token * images + text,  # It adds a newline.
    adds_bos=True,
    reply_type=1,
    settings=IMAGE_SETTINGS,
    image_tokens=lambda config, settings: config["text_config"].get("num_image_tokens", 256),
    refusals={"vllm": "vLLM attends both ways over the image only, not over the question, so its replies differ"},
)
