"""Families beyond the papers': `fork` against `reference`, and that against transformers' own way to ask."""

import io
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image

from tests import tiny
from tests.workers.grid import DIRECTIONS, requests, texts
from workers.edits import Borrow, Knockout, Rewrite, Steer
from workers.engine import Request, Setup
from workers.fork.engine import ForkEngine
from workers.reference import ReferenceEngine


@pytest.fixture(scope="module")
def load(checkpoint, device):
    return cache(lambda engine, family: engine.load(Setup(checkpoint(family), "", "float32", device)))


def assert_alike(load, family, batch):
    ours, theirs = (load(engine, family).answer(batch) for engine in (ForkEngine, ReferenceEngine))
    assert texts(ours) == texts(theirs)
    assert len({reply for sample in texts(ours) for reply in sample}) > 3
    return ours, theirs


@pytest.mark.parametrize("family", tiny.MORE_SEEING + tiny.MORE_TEXT)
def test_a_grid_equals_the_reference(load, family):
    assert_alike(load, family, [replace(r, max_new_tokens=6) for r in requests(family, alphas=(-12.0, 1.0))[:2]])


@pytest.mark.parametrize("family", ["idefics3", "paligemma", *tiny.MORE_SEEING])
def test_every_kind_of_edit_on_no_one_or_two_images_equals_the_reference(load, family):
    edits = [None, Rewrite("Why not?"), Borrow("Who?", None, 1, 1.0, "last", "replace")]
    edits += [Steer(DIRECTIONS[n], n, 2.0, "both", operation) for n in (0, 2) for operation in ("add", "replace")]
    pictures = tiny.noise(0), tiny.noise(1, (30, 90))
    batch = [
        Request(10 + count, pictures[:count], "Which?", 5, edits + [Knockout(0)] * bool(count), watched=("a", "7"))
        for count in (2, 0, 1)
        if count or family != "paligemma"
    ]
    chances = [[r.probabilities for of in side for r in of] for side in assert_alike(load, family, batch)]
    np.testing.assert_allclose(*chances, rtol=5e-3, atol=1e-7)
    assert_alike(load, family, [replace(r, watched=()) for r in batch])


@pytest.mark.parametrize("family", [*tiny.MORE_SEEING, "llava_next"])
def test_the_prompt_is_the_one_that_transformers_would_make_and_its_image_can_be_steered(load, family):
    engine, picture = load(ReferenceEngine, family), tiny.noise(0)
    content = [{"type": "image", "image": Image.open(io.BytesIO(picture))}, {"type": "text", "text": "Why?"}]
    theirs = engine.model.preprocessor.processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True, tokenize=True, return_dict=True
    )
    prompt = engine.model.preprocessor.prompt([picture], "Why?", 4)
    assert torch.equal(prompt.inputs["input_ids"], torch.as_tensor(theirs["input_ids"]))
    assert prompt.tokens.is_special[0]
    assert 4 <= prompt.tokens.select("image").sum() <= 30
    edits = [None, Steer(DIRECTIONS[0], 0, 9.0, "image")]
    [[plain, steered]] = engine.answer([Request(0, (picture,), "Why?", 1, edits, watched=("a",))])
    assert plain.probabilities != pytest.approx(steered.probabilities, rel=1e-3)


@pytest.mark.parametrize("engine", [ForkEngine, ReferenceEngine])
@pytest.mark.parametrize("family", ["paligemma", "gemma3", "llava"])
def test_an_image_size_that_the_vision_tower_cannot_take_is_named(checkpoint, engine, family):
    size = {"size": {"height": 64, "width": 48}}
    if family == "llava":
        size = {"do_resize": False, "do_center_crop": False}
    loaded = engine.load(Setup(checkpoint(family), "", "float32", "cpu", size))
    [[reply]] = loaded.answer([Request(0, (tiny.noise(0, (48, 64)),), "Why?", 2, [None])])
    assert "its 'processor' gives 48 x 64" in reply.error


def test_qwen3_vl_really_injects_and_qwen_really_has_positions_in_three_axes(load):
    engine = load(ForkEngine, "qwen3_vl")
    engine.answer([Request(99, (tiny.noise(0),), "Why?", 2, [None])])
    layout = engine.samples.cache.visit(99).layout
    assert set(layout.injections) == {1, 2}
    fastest = layout.frames["full_attention"].cos[: len(layout), 0].cpu()[layout.tokens.is_image]
    assert len(fastest.unique()) == 1  # All of an image's tokens are at one time.
