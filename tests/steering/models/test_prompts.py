from dataclasses import replace

import pytest
import torch
import transformers
from tokenizers import processors

from steering.framing import Framing
from steering.models.families import STACKS
from steering.models.preprocessor import Preprocessor
from tests import tiny


def selected(checkpoint, target, images=True, **settings):
    preprocessor = Preprocessor.load(checkpoint, settings)
    prompt = preprocessor.prompt([tiny.noise(0)] * images, "Why?", 4)
    return preprocessor.tokenizer.decode(prompt.inputs["input_ids"][0][prompt.tokens.select(target)])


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


@pytest.mark.parametrize(
    ("family", "token"), [("idefics3", "<end_of_utterance>"), ("paligemma", "<eos>"), ("llama", "<bos>")]
)
def test_a_control_token_in_a_question_stays_text(checkpoint, family, token):
    preprocessor = Preprocessor.load(checkpoint(family), {})
    images = [] if family == "llama" else [tiny.noise(0)]
    spelled, plain = (preprocessor.prompt(images, f"Why {text}?", 4).inputs["input_ids"][0] for text in (token, "x"))
    control = preprocessor.tokenizer.convert_tokens_to_ids(token)
    assert (spelled == control).sum() == (plain == control).sum()
    assert f"Why {token}?" in preprocessor.tokenizer.decode(spelled)


def test_images_go_where_their_placeholders_are(checkpoint):
    preprocessor = Preprocessor.load(checkpoint("llava"), {})
    assert "User:Is <image> like <image>?" in preprocessor.template(2, "Is <image> like <image>?")


def test_a_system_prompt_takes_its_role_or_else_goes_before_the_question(checkpoint):
    preprocessor = Preprocessor.load(checkpoint("llama"), {})
    framing = Framing(system="Be <eos> brief.")
    turns = "{% for turn in messages %}[{{ turn.role }}]{{ turn.content }}{% endfor %}"
    refusing = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + turns
    expected = {
        turns: "[system]Be <eos> brief.[user]Why?",
        refusing: "[user]Be <eos> brief.\n\nWhy?",
        "{{ messages[0].content }}": "Be <eos> brief.\n\nWhy?",
    }
    for template, text in expected.items():
        preprocessor.tokenizer.chat_template = template
        prompt = replace(preprocessor).prompt((), "Why?", 1, framing)
        assert preprocessor.tokenizer.decode(prompt.inputs["input_ids"][0]) == text
        assert not prompt.tokens.is_special.any()


def test_bos_false_leaves_the_bos_to_the_tokenizer(checkpoint):
    without = replace(checkpoint("gpt2"), bos=False)
    assert without.identity != checkpoint("gpt2").identity
    assert Preprocessor.load(without, {}).template(0, "Why?") == "<bos>Why?"
    for model, text in [(without, "Why?"), (checkpoint("gpt2"), "<bos>Why?")]:
        preprocessor = Preprocessor.load(model, {})
        preprocessor.tokenizer.backend_tokenizer.post_processor = processors.ByteLevel()  # as GPT-2's own
        assert preprocessor.template(0, "Why?") == text


@pytest.mark.parametrize("family", tiny.SEEING)
def test_a_prompt_is_the_same_whatever_was_asked_before_it(checkpoint, family):
    preprocessor = Preprocessor.load(checkpoint(family), {})
    for seed, text in [(0, "Why?"), (0, "And how many?"), (1, "Why?")]:
        images = [tiny.noise(seed)]
        fresh = Preprocessor.load(checkpoint(family), {}).prompt(images, text, 4)
        torch.testing.assert_close(preprocessor.prompt(images, text, 4).inputs, fresh.inputs, rtol=0, atol=0)
