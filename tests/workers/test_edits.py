"""Prompts, knock-outs, adapters and word probabilities: `fork` against `reference`, and that against plain truths."""

from dataclasses import replace
from itertools import product

import numpy as np
import peft
import pytest
import torch
import transformers as hf

from steering.framing import Framing
from steering.models.model import Model
from tests import tiny
from tests.workers.grid import DIRECTIONS, requests, texts
from workers.edits import Borrow, Knockout, Rewrite, Steer
from workers.engine import Request, Setup
from workers.fork.engine import ForkEngine
from workers.lora import WEIGHTS, LoraRecipe, TrainingSample
from workers.reference import ReferenceEngine
from workers.trainer import Trainer

SEEING = ["idefics3", "paligemma"]
REWRITES = [Rewrite(text) for text in ("Look.", "How many things do you see? Count them twice.", "Why")]


@pytest.fixture
def setup(device, checkpoint):
    return lambda family, dtype="float32": Setup(checkpoint(family), "fork", dtype, device)


def both(setup, batch):
    return [engine.load(setup).answer(batch) for engine in (ForkEngine, ReferenceEngine)]


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("fixed", [False, True])
def test_a_rewritten_prompt_is_answered_as_if_it_were_the_request(setup, family, fixed):
    asked = requests(family, fixed=fixed)
    ours, theirs = map(texts, both(setup(family), [replace(r, edits=[r.edits[9], *REWRITES, None]) for r in asked]))
    plainly = [replace(r, text=rewrite.text, edits=[None]) for r in asked for rewrite in REWRITES]
    assert ours == theirs
    assert [[reply] for of in ours for reply in of[1:4]] == texts(ReferenceEngine.load(setup(family)).answer(plainly))
    assert len({reply for sample in ours for reply in sample}) > 2


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("fixed", [False, True])
def test_the_last_position_replacement_and_borrowed_states_equal_the_reference(setup, family, fixed):
    places = list(product(range(tiny.DEPTH), ("last", "text")))
    edits = [
        Steer(DIRECTIONS[n], n, 2.0, target, operation) for n, target in places for operation in ("add", "replace")
    ]
    edits += [
        Borrow("1 + 2 OR 3 +", c, n, 3.0 if c else 1.0, t, "add" if c else "replace")
        for n, t in places
        for c in (None, "Why not")
    ]
    batch = [
        replace(r, edits=[None, *edits], framing=Framing(chat=bool(r.images))) for r in requests(family, fixed=fixed)
    ]
    ours, theirs = map(texts, both(setup(family), batch))
    assert ours == theirs
    assert len({reply for sample in ours for reply in sample}) > 10


@pytest.mark.parametrize("engine", [ForkEngine, ReferenceEngine])
def test_a_task_vector_at_the_last_block_opens_the_reply_as_its_donor_would(setup, engine):
    edits = [Borrow("Donor +", None, tiny.DEPTH - 1, 1.0, "last", "replace"), Rewrite("Donor +"), None]
    edits.append(Borrow("Donor +", "Donor +", 1, 1.0, "last", "add"))
    [replies] = engine.load(setup("gemma2")).answer(
        [Request(0, (), "Why +", 1, edits, framing=Framing(chat=False), watched=("a", "7"))]
    )
    borrowed, donor, baseline, no_difference = (reply.probabilities for reply in replies)
    assert borrowed == pytest.approx(donor, rel=1e-4)
    assert no_difference == pytest.approx(baseline, rel=1e-4) != donor


@pytest.mark.parametrize("family", SEEING)
def test_instructions_share_the_vision_work(setup, family, monkeypatch):
    engine, calls = ForkEngine.load(setup(family)), []
    for owner, name in [
        (engine.model.network.model, "get_image_features"),
        (engine.model.preprocessor.processor.image_processor, "preprocess"),
    ]:
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, real=real, name=name, **k: calls.append(name) or real(*a, **k))
    texts(engine.answer([replace(requests(family)[0], edits=REWRITES * 3)]))
    assert sorted(calls) == ["get_image_features", "preprocess", "preprocess"]


@pytest.mark.parametrize("family", SEEING)
@pytest.mark.parametrize("fixed", [False, True])
def test_knock_outs_equal_the_reference_also_beside_steering(setup, family, fixed):
    knockouts = [Knockout(layer) for layer in range(tiny.DEPTH - 1)]
    batch = [replace(r, edits=[None, *knockouts, *r.edits[1:9]]) for r in requests(family, fixed=fixed)]
    batch += [replace(r, key=9 + r.key, text="", edits=r.edits[:4]) for r in batch]  # The image is within the window.
    ours, theirs = map(texts, both(setup(family), batch))
    assert ours == theirs
    assert any(reply != sample[0] for sample in ours for reply in sample[1:4])


@pytest.mark.parametrize("family", SEEING)
def test_with_every_block_blind_the_image_makes_no_difference(setup, family):
    batch = [Request(n, (tiny.noise(n),), "", 1, [None, Knockout(-1)], watched=("a", "b")) for n in range(2)]
    (seen, blind), (other_seen, other_blind) = ReferenceEngine.load(setup(family)).answer(batch)
    assert blind.probabilities == pytest.approx(other_blind.probabilities, rel=1e-4)
    assert seen.probabilities != pytest.approx(other_seen.probabilities, rel=1e-4)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_word_probabilities_equal_the_reference(setup, family):
    request = requests(family, watched=("apple", "Bee", "7"))[0]
    [ours], [theirs] = both(setup(family), [replace(request, edits=[*request.edits[:6], REWRITES[0]])])
    np.testing.assert_allclose(*([reply.probabilities for reply in side] for side in (ours, theirs)), rtol=2e-3)
    assert len({reply.probabilities[0] for reply in ours}) > 3


def test_a_words_probability_adds_up_its_spellings(setup):
    preprocessor = ReferenceEngine.load(setup("llama")).model.preprocessor
    logits = torch.full([len(preprocessor.tokenizer)], -torch.inf)
    logits[preprocessor.tokenizer.encode("rR x", add_special_tokens=False)] = 0
    assert preprocessor.probabilities(logits, ["red", "blue"]) == [0.5, 0]


def lessons(family):
    return [
        TrainingSample(str(r.key), r.images, r.text, answer)
        for r, answer in zip(requests(family), ["7", "7", "7"], strict=True)
    ]


def recipe(setup, **changes):
    return replace(LoraRecipe(setup, 0, (1, 2, 3), 4, 8.0, 0.01, 30, 0.1, 0), **changes)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_trained_adapter_answers_alike_in_fork_reference_and_peft(setup, family, tmp_path):
    trainer, trained = Trainer.load(setup(family)), recipe(setup(family))
    for name, data in trainer.train(trained, lessons(family)).items():
        (tmp_path / name).write_bytes(data)
    adapter = trained.adapter((tmp_path / WEIGHTS).read_bytes())
    assert set(adapter.weights) == {(layer, name) for layer in (1, 2, 3) for name in ("q_proj", "v_proj")}

    batch = [replace(r, edits=[None, adapter, None], watched=("7",)) for r in requests(family)]
    ours, theirs = both(setup(family), batch)
    loaded = ReferenceEngine.load(setup(family))
    peft.PeftModel.from_pretrained(loaded.model.network, tmp_path)
    by_peft = loaded.answer([replace(r, edits=[None]) for r in batch])
    assert texts(ours) == texts(theirs)
    assert [sample[1:2] for sample in texts(ours)] == texts(by_peft)
    assert [sample[1].probabilities[0] for sample in ours] == pytest.approx(
        [r.probabilities[0] for [r] in by_peft], rel=5e-3
    )
    assert [sample[0] for sample in texts(ours)] == [sample[2] for sample in texts(ours)]
    assert [sample[0] for sample in texts(ours)] != [sample[1] for sample in texts(ours)]
    if family != "idefics3":  # Its replies open with a space, which these small models cannot say.
        assert {sample[1].rstrip("?") for sample in texts(ours)} == {"7"}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_training_leaves_the_model_as_it_was_and_repeats_exactly(setup, dtype):
    trainer, brief = Trainer.load(setup("paligemma", dtype)), recipe(setup("paligemma", dtype), epochs=1)
    first, other, again = (trainer.train(r, lessons("paligemma")) for r in (brief, replace(brief, seed=1), brief))
    assert first == again != other


@pytest.mark.parametrize("family", tiny.SEEING)
def test_the_loss_is_that_of_the_whole_model_on_the_answer_alone(setup, family):
    trainer, lesson = Trainer.load(setup(family)), replace(lessons(family)[0], answer="12")
    example = trainer.example(lesson)
    model, losses = Model.load(setup(family).checkpoint, "float32", setup(family).device, {}), []
    prompt = model.preprocessor.prompt(lesson.images, lesson.prompt, 4)
    for count, token in enumerate(example.answer):  # A token at a time, so that none can see a later one.
        logits = model.network(**model.to_device(prompt.followed_by(example.answer[:count].tolist()))).logits[0, -1]
        losses.append(-logits.log_softmax(-1)[token].item())
    assert trainer.loss(example).item() == pytest.approx(np.mean(losses), rel=1e-4)


def test_the_logits_are_capped_once_as_transformers_does_for_gemma(checkpoint):
    theirs = hf.AutoModelForCausalLM.from_pretrained(checkpoint("gemma2").location, attn_implementation="eager")
    ours, ids = Model.load(checkpoint("gemma2"), "float32", "cpu", {}).network, torch.tensor([[5, 6]])
    torch.testing.assert_close(ours(ids).logits, theirs(ids).logits)
