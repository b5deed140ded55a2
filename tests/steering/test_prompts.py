import pytest
import transformers

from steering.codec import Codec
from steering.families import STACKS
from tests import tiny


def selected(checkpoint, target, images=True, **settings):
    codec = Codec.load(checkpoint, settings)
    prompt = codec.prompt([tiny.noise(0)] * images, "Why?", 4)
    return codec.tokenizer.decode(prompt.inputs["input_ids"][0][prompt.tokens.select(target)])


@pytest.mark.parametrize(
    ("family", "target", "tokens"),
    [
        ("idefics3", "image", "<image>" * 4),
        ("idefics3", "text", "User:<global-img>Why?\nAssistant"),
        ("idefics3", "both", "User:<global-img>" + "<image>" * 4 + "Why?\nAssistant"),
        ("idefics3", "question", "Why?\nAssistant"),
        ("paligemma", "image", "<image>" * 16),
        ("paligemma", "text", "Why?"),
        ("paligemma", "question", "Why?"),
        ("gemma2", "text", "Why"),
        ("gemma2", "question", "Why"),
    ],
)
def test_targets_select_their_tokens(checkpoint, family, target, tokens):
    settings = {"do_image_splitting": False} if family == "idefics3" else {}
    assert selected(checkpoint(family), target, family != "gemma2", **settings) == tokens


def test_images_are_tiled_by_default(checkpoint):
    assert selected(checkpoint("idefics3"), "image") == "<image>" * 4 * 5


@pytest.mark.parametrize("name", STACKS)
def test_default_sizes_match_transformers(name):
    config = transformers.AutoConfig.for_model(name)
    assert (STACKS[name].width, STACKS[name].depth) == (config.hidden_size, config.num_hidden_layers)
