"""`fork` against `reference` on small random-weight models, on every device at hand."""

import platform
from dataclasses import replace
from functools import cache, partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from steering.datasets import pictures
from steering.metrics.answers import Answer
from tests import tiny
from tests.workers.grid import requests, texts
from workers.edits import Knockout, Steer
from workers.engine import NOT_FINITE, Request, Setup
from workers.fork import attention, cells, cpu, decode, samples
from workers.fork import engine as fork
from workers.fork.engine import ForkEngine
from workers.fork.memory import Budget
from workers.reference import ReferenceEngine

every_family = pytest.mark.parametrize("family", tiny.FAMILIES)


@pytest.fixture(scope="module")
def load(device, checkpoint):
    return lambda engine, family, dtype="float32": engine.load(Setup(checkpoint(family), "", dtype, device))


@pytest.fixture(scope="module")
def expected(load):
    return cache(lambda family: texts(load(ReferenceEngine, family).answer(requests(family))))


@every_family
def test_the_grid_steers_hard_enough_to_tell_engines_apart(expected, family):
    replies = [(reply, sample[0]) for sample in expected(family) for reply in sample[1:]]
    assert 0.2 < np.mean([reply != baseline for reply, baseline in replies]) < 0.8
    assert len({reply for reply, _ in replies}) > 10
    assert len({len(reply) for reply, _ in replies}) > 3


@every_family
@pytest.mark.parametrize("fixed", [False, True])
def test_replies_equal_the_reference(load, expected, family, fixed):
    assert texts(load(ForkEngine, family).answer(requests(family, fixed=fixed))) == expected(family)


@every_family
@pytest.mark.parametrize("longest_draft", [0, 20])
def test_a_draft_changes_no_reply(load, expected, family, longest_draft, monkeypatch):
    monkeypatch.setattr(samples, "LONGEST_DRAFT", longest_draft)
    assert texts(load(ForkEngine, family).answer(requests(family))) == expected(family)


@every_family
@pytest.mark.parametrize("free", [1, 2_000_000])
def test_little_memory_and_small_tiles_change_no_reply(load, expected, family, free, monkeypatch):
    monkeypatch.setattr(attention, "TILINGS", dict.fromkeys(["cpu", "cuda"], attention.Tiling(28, 5000)))
    engine = load(ForkEngine, family)
    engine.resize(Budget(engine.budget.device, free))
    assert texts(engine.answer(requests(family))) == expected(family)


@every_family
def test_the_attention_that_gpus_use_changes_no_reply(load, expected, family, monkeypatch):
    for setting in (attention.FUSED, attention.KEY_MULTIPLE):
        monkeypatch.setitem(setting, "cpu", setting["cuda"])
    assert texts(load(ForkEngine, family).answer(requests(family))) == expected(family)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="weights are packed only on x86")
@pytest.mark.parametrize("packed", [True, False])
@every_family
def test_packing_the_weights_or_not_changes_no_reply(load, expected, device, family, packed, monkeypatch):
    monkeypatch.setattr(cpu, "is_worth_packing", lambda dtype: packed)
    engine = load(ForkEngine, family)
    assert isinstance(engine.decoder.blocks[0].query, cpu.PackedLinear) == (packed and device == "cpu")
    assert texts(engine.answer(requests(family))) == expected(family)


@every_family
def test_revisits_reuse_the_vision_output_and_change_no_reply(load, expected, family, monkeypatch):
    engine = load(ForkEngine, family)
    visits = [engine.answer([replace(r, edits=r.edits[1:20]) for r in requests(family)])]
    monkeypatch.delattr(samples, "record")
    for part in (slice(0, 1), slice(20, None)):
        visits.append(engine.answer([replace(r, edits=r.edits[part]) for r in requests(family)]))
    assert texts([b + a + c for a, b, c in zip(*visits, strict=True)]) == expected(family)


def test_waiting_branches_are_counted_at_the_size_that_their_batch_has(load, monkeypatch):
    engine = load(ForkEngine, "idefics3")
    batches = Mock(wraps=decode._Batch)
    monkeypatch.setattr(decode, "_Batch", batches)
    engine.answer(requests("idefics3"))
    monkeypatch.undo()
    *_, branches = batches.call_args.args
    waiting = decode._Waiting()
    for branch in branches:
        waiting.add(branch)
    batch = decode._Batch(*batches.call_args.args)
    assert len({branch.width for branch in branches}) > 1
    assert waiting.nbytes - waiting.other_bytes == sum(store.nbytes for store in batch.own)


def test_running_out_of_memory_shrinks_the_batch(load, expected, monkeypatch):
    def branch(*arguments, real=cells.branch):
        if len(arguments[4]) > 3:
            raise torch.OutOfMemoryError
        return real(*arguments)

    monkeypatch.setattr(cells, "branch", branch)
    assert texts(load(ForkEngine, "paligemma").answer(requests("paligemma"))) == expected("paligemma")


def test_a_sample_that_never_fits_fails_alone(load, expected, monkeypatch):
    def record(model, prompt, max_new_tokens, real=samples.record):
        if max_new_tokens == 20:
            raise torch.OutOfMemoryError
        return real(model, prompt, max_new_tokens)

    monkeypatch.setattr(samples, "record", record)
    first, second, third = load(ForkEngine, "llama").answer(requests("llama"))
    assert all("too little memory" in reply.error for reply in second)
    assert texts([first, third]) == expected("llama")[::2]


def test_a_compiler_that_fails_costs_no_answer(load, expected, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=lambda *_: 1 / 0))
    engine = load(ForkEngine, "llama")
    engine.fuse()
    assert texts(engine.answer(requests("llama"))) == expected("llama")
    assert engine.kernels is fork.EAGER


@pytest.mark.slow
@pytest.mark.one_core
@pytest.mark.parametrize("family", ["idefics3", "paligemma"])
def test_compiled_kernels_change_no_reply_and_the_next_run_takes_them_sooner(
    load, expected, family, monkeypatch, tmp_path
):
    torch.compiler.reset()
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "kernels"))
    monkeypatch.setattr(fork, "COMPILE_AFTER_SECONDS", {"cpu": -1, "cuda": -1})
    engine = load(ForkEngine, family)
    assert texts(engine.answer(requests(family))) == expected(family)
    assert engine.kernels is not fork.EAGER
    assert load(ForkEngine, family).fuse_after in fork.LOAD_KERNELS_AFTER_SECONDS.values()
    assert load(ForkEngine, "llama").fuse_after == -1


@every_family
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("engine", [ForkEngine, ReferenceEngine])
def test_alpha_zero_equals_the_baseline(load, engine, family, dtype):
    for replies in texts(load(engine, family, dtype).answer(requests(family, alphas=[0.0]))):
        assert set(replies) == {replies[0]}


def test_alpha_zero_is_really_computed(load):
    poisoned = Steer(np.full(tiny.WIDTH, np.nan, np.float32), 1, 0.0, "text")
    [[reply]] = load(ForkEngine, "llama").answer([Request(0, (), "Why?", 4, [poisoned])])
    assert reply.error == NOT_FINITE


@every_family
def test_fixed_replies_do_not_depend_on_their_company_in_bfloat16(load, family):
    batch = requests(family, alphas=[0.5], fixed=True, watched=("a", "7"))
    together = load(ForkEngine, family, "bfloat16").answer(batch)
    engine = load(ForkEngine, family, "bfloat16")
    engine.answer(requests(family))
    apart = [[engine.answer([replace(r, edits=[steer])])[0][0] for steer in r.edits] for r in batch]
    assert apart == together
    assert len({reply.probabilities[0] for sample in together for reply in sample}) > 10


@pytest.mark.parametrize("family", ["idefics3", "gemma2"])
@pytest.mark.parametrize("fixed", [False, True])
def test_the_answers_log_probabilities_equal_the_reference(load, family, fixed):
    request = replace(requests(family, alphas=[6.0], fixed=fixed)[1], max_new_tokens=6)
    [said] = texts(load(ForkEngine, family).answer([request]))
    names = [min(reply[1] for reply in said if len(reply) > 1 and reply[0] != reply[1]), "z"]
    request = replace(request, answers=tuple(Answer(name, (name,)) for name in names))
    [ours], [theirs] = (load(engine, family).answer([request]) for engine in (ForkEngine, ReferenceEngine))
    assert [reply.logprobs for reply in ours] == [
        reply.logprobs and pytest.approx(reply.logprobs, abs=2e-3) for reply in theirs
    ]
    assert any(reply.logprobs and reply.text[0] not in names for reply in ours)


def on_one_image(family, **settings):
    first, *others = requests(family, alphas=[-12.0, 0.0, 1.0], **settings)
    edits = [*first.edits, Knockout(0)]
    return [replace(r, images=first.images, edits=edits[: len(edits) - 3 * r.key]) for r in (first, *others)]


@pytest.mark.parametrize("family", ["idefics3", "paligemma", "gemma3", "qwen3_vl"])
@pytest.mark.parametrize("fixed", [False, True])
def test_questions_on_one_image_see_it_once_and_equal_the_reference(load, family, fixed, monkeypatch):
    batch = [replace(r, max_new_tokens=5) for r in on_one_image(family, fixed=fixed)]
    engine = load(ForkEngine, family)
    monkeypatch.setattr(samples, "record", Mock(wraps=samples.record))
    monkeypatch.setattr(pictures, "decode", Mock(wraps=pictures.decode))
    replies = texts(engine.answer(batch))
    assert (pictures.decode.call_count, samples.record.call_count) == (1, 1)
    assert replies == texts(load(ReferenceEngine, family).answer(batch))


@pytest.mark.parametrize("fixed", [False, True])
def test_each_cell_reads_a_causal_models_image_once_for_all_its_questions(load, fixed, monkeypatch):
    batch = on_one_image("idefics3", fixed=fixed)
    steers = [edit for edit in batch[-1].edits[1:] if edit.target == "both" and edit.alpha]
    monkeypatch.setattr(cells, "branch", Mock(wraps=cells.branch))
    texts(load(ForkEngine, "idefics3").answer([replace(r, edits=steers) for r in batch]))
    calls = [call.args for call in cells.branch.call_args_list]
    reading_image = [
        edit for _, trunk, span, _, edits, *_ in calls for edit in edits if span.start < trunk.layout.opening
    ]
    assert len(reading_image) == len(steers)


def test_fixed_replies_do_not_depend_on_other_questions_about_their_image_in_bfloat16(load):
    batch = on_one_image("idefics3", fixed=True, watched=("a", "7"))
    together = load(ForkEngine, "idefics3", "bfloat16").answer(batch)
    assert together == [load(ForkEngine, "idefics3", "bfloat16").answer([request])[0] for request in batch]


@pytest.mark.parametrize("engine", [ForkEngine, ReferenceEngine])
def test_what_cannot_be_answered_fails_alone(load, expected, engine):
    good = requests("idefics3")[0]
    steer, overflow = good.edits[3], Steer(np.full(tiny.WIDTH, np.inf, np.float32), 0, 1.0, "both")
    corrupt, too_long, placeholder, imageless, mixed = load(engine, "idefics3").answer(
        [
            Request(10, (b"not a picture",), "Why?", 4, [None, steer]),
            Request(11, good.images, "Why? " * 300, 4, [steer]),
            Request(12, good.images, "Why <image> and <image>?", 4, [steer]),
            Request(13, (), "Why?", 4, [replace(steer, target="image"), steer]),
            replace(good, edits=[overflow, steer]),
        ]
    )
    assert all("corrupt" in reply.error for reply in corrupt)
    assert "exceed the model's 1024" in too_long[0].error
    assert placeholder[0].error is None  # They do not match its one image, so they are only text.
    assert "selects no token" in imageless[0].error
    assert imageless[1].error is None
    assert [mixed[0].error, mixed[1].text] == [NOT_FINITE, expected("idefics3")[0][3]]
