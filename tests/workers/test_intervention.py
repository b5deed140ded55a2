"""Targets, operations and spans: the arithmetic itself, `reference` against that, and `fork` against `reference`."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from steering.framing import Framing
from steering.metrics.answers import Answer
from tests import tiny
from tests.workers.grid import DIRECTIONS, random_steers, requests, texts
from workers.edits import Steer
from workers.engine import ALIKE_OPTIONS, Request, Setup
from workers.fork.engine import ForkEngine
from workers.intervention import Intervention
from workers.reference import ReferenceEngine

EVERY_FAMILY = tiny.FAMILIES + tiny.MORE_SEEING + tiny.MORE_TEXT


@pytest.fixture
def load(checkpoint, device):
    return lambda engine, family, dtype="float32": engine.load(Setup(checkpoint(family), "", dtype, device))


def test_each_operation_does_what_it_says_beside_the_others():
    direction = np.array([0, 2], np.float32)
    manners = [("add", False), ("replace", False), ("ablate", False), ("clamp", False), ("clamp", True)]
    steers = [Steer(direction, 0, 0.5, "all", *manner) for manner in manners]
    states = torch.tensor([3.0, 4.0]).expand(len(steers), 1, 2)
    shrunk = np.array([3, 1]) * 5 / np.hypot(3, 1)
    np.testing.assert_allclose(
        Intervention(steers, 0, states)(states)[:, 0], [[3, 5], [0, 1], [3, 2], [3, 1], shrunk], 1e-6
    )


@pytest.mark.parametrize(("target", "first"), [("reply", -1), ("all", 0)])
def test_the_reference_steers_generated_tokens_as_one_pass_over_the_whole_text_would(load, target, first):
    engine = load(ReferenceEngine, "llama")
    model = engine.model
    edit = Steer(DIRECTIONS[1:3], 1, 0.4, target)
    [[steered, prompt_only]] = texts(engine.answer([Request(0, (), "Why?", 12, [edit, replace(edit, target="last")])]))
    ids = model.preprocessor.prompt((), "Why?", 12).inputs["input_ids"].to(model.network.device)
    size = ids.shape[1]
    for layer in (1, 2):

        def add(block, inputs, output, layer=layer):
            output[:, first % size :] += 0.4 * torch.from_numpy(DIRECTIONS[layer]).to(output)

        model.blocks[layer].register_forward_hook(add)
    for _ in range(12):
        ids = torch.cat([ids, model.network(ids, use_cache=False).logits[:, -1:].argmax(-1)], dim=1)
        if ids[0, -1] in model.preprocessor.end_ids:
            break
    assert model.preprocessor.text(ids[0, size:]) == steered != prompt_only


@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_fork_equals_the_reference_over_targets_operations_and_spans(load, family):
    seed = EVERY_FAMILY.index(family)
    framings = [Framing(), Framing(system="Be brief.", prefill="It is")]
    batch = [
        replace(request, edits=[None, *random_steers(family, 24, (seed, n))], max_new_tokens=7, framing=framings[n])
        for n, request in enumerate(requests(family)[:2])
    ]
    theirs = texts(load(ReferenceEngine, family).answer(batch))
    fork = load(ForkEngine, family)
    assert texts(fork.answer(batch)) == theirs
    assert texts(fork.answer([replace(request, fixed=True) for request in batch])) == theirs
    assert all(reply.startswith("It is") for reply in theirs[1])
    assert len({reply for sample in theirs for reply in sample}) > 6


def test_alpha_zero_equals_the_baseline_in_bfloat16(load):
    edits = [replace(steer, alpha=0.0) for steer in random_steers("idefics3", 12, 0, operations=("add", "ablate"))]
    request = replace(requests("idefics3")[1], edits=[None, *edits], watched=("a", "7"))
    [replies] = load(ForkEngine, "idefics3", "bfloat16").answer([request])
    assert replies == [replies[0]] * len(replies)


@pytest.mark.parametrize("engine", [ForkEngine, ReferenceEngine])
def test_likelihoods_are_read_at_the_first_token_whatever_it_is(load, engine):
    loaded = load(engine, "llama")
    answers = (Answer("x", ("x",)), Answer("7", ("7",)))
    request = Request(0, (), "Why?", 1, [None], watched=("7",), answers=answers, answers_at_once=True)
    alike = replace(request, key=1, answers=(Answer("xa", ("xa",)), Answer("xb", ("xb",))))
    [reply], [refused] = loaded.answer([request, alike])
    assert reply.text not in ("x", "7")
    assert np.exp(reply.logprobs["7"]) == pytest.approx(reply.probabilities[0], rel=1e-4)
    assert refused.error == ALIKE_OPTIONS
