import numpy as np
import pytest
import torch

from steering.datasets import neutral
from tests import tiny
from tests.workers.grid import DIRECTIONS, random_steers
from workers.edits import Adapter, Steer
from workers.engine import Request, Setup
from workers.fork.engine import ForkEngine
from workers.reference import ReferenceEngine
from workers.side_effects import divergences


@pytest.fixture(scope="module")
def load(device, checkpoint):
    return lambda engine, family: engine.load(Setup(checkpoint(family), "", "float32", device))


def measure(engine, edits):
    return divergences(engine, engine.model.preprocessor, edits)


@pytest.mark.parametrize("family", ["idefics3", "paligemma", "gemma2"])
def test_fork_equals_the_reference(load, family):
    rng = np.random.default_rng(0)
    reference = load(ReferenceEngine, family)
    queries = reference.model.blocks[1].self_attn.q_proj.out_features
    weights = rng.normal(0, 0.3, (2, tiny.WIDTH)).astype("f4"), rng.normal(0, 0.3, (queries, 2)).astype("f4")
    edits = [*random_steers(family, 8, seed=0), Adapter({(1, "q_proj"): weights})]
    expected = measure(reference, edits)
    assert measure(load(ForkEngine, family), edits) == pytest.approx(expected, rel=1e-2, abs=1e-5)
    assert sum(divergence > 1e-3 for divergence in expected) > 4


def test_it_is_the_mean_divergence_from_the_unsteered_model(load):
    engine = load(ReferenceEngine, "llama")
    model = engine.model
    by_token = []
    for exchange in neutral.TEXTS:
        reply = model.preprocessor.tokenizer.encode(f" {exchange.reply}", add_special_tokens=False)
        inputs = model.to_device(model.preprocessor.prompt((), exchange.question, 1).followed_by(reply))
        before = model.network(**inputs).logits[0, -len(reply) - 1 : -1]
        delta = torch.tensor(DIRECTIONS[1], device=before.device)
        with model.blocks[1].register_forward_hook(lambda _, __, output, delta=delta: output + delta):
            after = model.network(**inputs).logits[0, -len(reply) - 1 : -1]
        by_token += torch.distributions.kl_divergence(
            *(torch.distributions.Categorical(logits=x) for x in (before, after))
        ).tolist()
    edits = [Steer(DIRECTIONS[1], 1, alpha, "all") for alpha in (1.0, 0.0, np.inf)]
    assert measure(engine, edits) == pytest.approx([np.mean(by_token), 0, np.inf], rel=1e-3)


@pytest.mark.parametrize("engine", [ForkEngine, ReferenceEngine])
def test_a_reply_is_cut_only_if_it_had_more_to_say(load, engine):
    steers = random_steers("llama", 30, seed=1)
    short, long = load(engine, "llama").answer([Request(limit, (), "Why?", limit, steers) for limit in (4, 12)])
    goes_on = [len(whole.text) > len(part.text) for part, whole in zip(short, long, strict=True)]
    assert all(reply.is_cut for reply, more in zip(short, goes_on, strict=True) if more)
    assert all(part == whole for part, whole in zip(short, long, strict=True) if not part.is_cut)
    assert {reply.is_cut for reply in long} == {True, False}
