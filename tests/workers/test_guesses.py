"""A long reply that must reproduce is checked several guessed tokens at a time, which changes none of its logits."""

from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch

from tests import tiny
from tests.workers.grid import random_steers, requests, texts
from workers.edits import Knockout
from workers.engine import Request, Setup
from workers.fork import engine as fork
from workers.fork import slots
from workers.fork.engine import ForkEngine
from workers.fork.guesses import Guesser
from workers.generation import NO_TOKEN, Generation

TOKENS = 40


@pytest.mark.parametrize(
    ("said", "guessed"),
    [
        ([], [2, 3, 9]),
        ([1, 2], [3, 4, 5]),
        ([2, 3], [9]),
        ([7, 1, 2, 3], [4, 5]),
        ([7, 3], [9]),
        ([4, 5], []),
        ([1, 7], []),
        ([6], []),
    ],
)
def test_a_guess_follows_the_longest_match_to_the_end_of_its_reply(said, guessed):
    assert Guesser([[1, 2, 3, 4, 5], [6, NO_TOKEN], [2, 3, 9]]).guess(said, most=3) == guessed


@pytest.fixture
def load(device, checkpoint):
    return lambda family, dtype: ForkEngine.load(Setup(checkpoint(family), "", dtype, device))


@pytest.fixture(autouse=True)
def logits(monkeypatch):
    """Every reply runs to its limit. This holds each one's logits, in the order in which the replies began."""
    seen = {}

    def append(generation, token, logits, real=Generation.append):
        seen.setdefault(generation, []).append(logits.clone())
        real(generation, token, logits)

    monkeypatch.setattr(Generation, "append", append)
    monkeypatch.setattr(Generation, "has_ended", property(lambda self: len(self.tokens) >= self.max_new_tokens))
    return seen


@pytest.fixture
def steps(monkeypatch):
    monkeypatch.setattr(slots, "_Step", Mock(wraps=slots._Step))
    return slots._Step


def long_request(family):
    return replace(requests(family, alphas=[0.05, 6.0])[1], max_new_tokens=TOKENS)


def of_first(count, logits):
    """Take the logits of the first replies that began, and forget the others."""
    first = [torch.stack(each) for each in list(logits.values())[:count]]
    logits.clear()
    return torch.stack(first)


def guess_right_twice(monkeypatch, logits):
    """Guess from the replies that had these logits, but get the third token of each guess wrong."""
    replies = logits.argmax(-1).tolist()

    def guess(self, said, most):
        reply = next(reply for reply in replies if reply[: len(said)] == said)
        guessed = reply[len(said) :][:most]
        if len(guessed) > 2:
            guessed[2] = 0 if guessed[2] else 1
        return guessed

    monkeypatch.setattr(Guesser, "guess", guess)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_baseline_among_other_cells_has_the_same_logits_in_fewer_steps(load, logits, steps, family):
    engine = load(family, "float32")
    request = long_request(family)
    texts(engine.answer([replace(request, edits=[None])]))
    alone = of_first(1, logits)
    assert steps.call_count == TOKENS

    steps.reset_mock()
    texts(engine.answer([request]))
    assert torch.equal(of_first(1, logits), alone)
    assert steps.call_count <= 14


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_guesses_change_no_logit_of_any_kind_of_cell_in_bfloat16(load, logits, steps, family, monkeypatch):
    steer = next(each for each in random_steers(family, 8, seed=0) if each.steers_reply)
    fixed = [steer, Knockout(0) if family in tiny.SEEING else None]
    monkeypatch.setattr(Request, "must_reproduce", lambda request, edit: edit in fixed)
    engine = load(family, "bfloat16")
    request = replace(long_request(family), edits=fixed)
    texts(engine.answer([request]))
    alone = of_first(2, logits)

    steps.reset_mock()
    guess_right_twice(monkeypatch, alone)
    texts(engine.answer([replace(request, edits=[*fixed, replace(steer)])]))
    assert torch.equal(of_first(2, logits), alone)
    assert steps.call_count <= 22


def test_a_wrong_guess_whose_states_are_not_finite_harms_nothing(load, logits, monkeypatch):
    engine = load("llama", "float32")
    request = long_request("llama")
    engine.answer([replace(request, edits=[None])])
    alone = of_first(1, logits)
    never_said = min(set(range(alone.shape[-1])) - set(alone.argmax(-1).flatten().tolist()))

    def embed(tokens, positions, real=engine.decoder.embed):
        hidden = real(tokens, positions)
        hidden[[token == never_said for token in tokens]] = torch.nan
        return hidden

    monkeypatch.setattr(engine.decoder, "embed", embed)
    monkeypatch.setattr(Guesser, "guess", lambda self, said, most: [never_said] * most)
    monkeypatch.setattr(fork, "LONGEST_DRAFT", 2)
    engine.answer([request])
    assert torch.equal(of_first(1, logits), alone)
