"""`steer` around a plain model's `generate`, against `reference`."""

import pytest
import torch
import transformers as hf

from steering.errors import InputError
from steering.vectors.files import VectorFile
from tests.workers.grid import DIRECTIONS, QUESTIONS, texts
from workers.edits import Steer
from workers.engine import Request, Setup
from workers.exported import steer
from workers.reference import ReferenceEngine

GREEDY = {"max_new_tokens": 6, "do_sample": False, "repetition_penalty": 1.0}


@pytest.fixture
def cell(tmp_path):
    about = {"layer": 1, "alpha": -3.0, "target": "text"}
    (path := tmp_path / "cell.gguf").write_bytes(VectorFile({1: DIRECTIONS[1]}, about).encode(".gguf"))
    return path


@pytest.fixture
def plain(checkpoint):
    folder = checkpoint("llama").location
    tokenizer = hf.AutoTokenizer.from_pretrained(folder, padding_side="left")
    return hf.AutoModelForCausalLM.from_pretrained(folder), tokenizer


@pytest.mark.parametrize("options", [{}, {"use_cache": False}])
def test_padded_batches_are_steered_as_the_reference_does_and_only_within_the_block(checkpoint, plain, cell, options):
    model, tokenizer = plain
    inputs = tokenizer(QUESTIONS, padding=True, return_tensors="pt")
    batch = [Request(0, (), text, 6, [None, Steer(DIRECTIONS[1], 1, -3.0, "text")]) for text in QUESTIONS]
    before, after = zip(
        *texts(ReferenceEngine.load(Setup(checkpoint("llama"), "", "float32", "cpu")).answer(batch)), strict=True
    )

    def replies():
        tokens = model.generate(**inputs, **GREEDY, **options, pad_token_id=tokenizer.pad_token_id)
        return tuple(tokenizer.batch_decode(tokens[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True))

    with steer(model, cell):
        assert replies() == replies() == after != before
    with steer(model, cell, tokenizer, alpha=0):
        assert replies() == before
    assert replies() == before


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("use_cache", [True, False])
def test_spans_operations_and_generated_tokens_are_steered_as_the_reference_does(checkpoint, cell, family, use_cache):
    cell.write_bytes(VectorFile(dict(enumerate(DIRECTIONS)), {"layer": 1, "alpha": 3.0}).encode(".gguf"))
    folder = checkpoint(family).location
    model, tokenizer = hf.AutoModelForCausalLM.from_pretrained(folder), hf.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(QUESTIONS[0], return_tensors="pt")["input_ids"]
    edits = [
        Steer(DIRECTIONS[1:3], 1, 3.0, "reply", keep_norm=True),
        Steer(DIRECTIONS[[1] * 4], 0, 3.0, "all", "clamp"),
    ]
    settings = [
        {"target": "reply", "span": 2, "keep_norm": True},
        {"target": "all", "span": "all", "operation": "clamp"},
    ]
    replies = []
    for given in settings:
        with steer(model, cell, **given):
            tokens = model.generate(ids, **GREEDY, use_cache=use_cache)
        replies.append(tokenizer.decode(tokens[0, ids.shape[1] :], skip_special_tokens=True))
    engine = ReferenceEngine.load(Setup(checkpoint(family), "", "float32", "cpu"))
    [[baseline, *theirs]] = texts(engine.answer([Request(0, (), QUESTIONS[0], 6, [None, *edits])]))
    assert replies == theirs
    assert baseline not in replies


def test_a_bare_forward_pass_and_beams_are_steered_too(plain, cell):
    model, tokenizer = plain
    ids = tokenizer(QUESTIONS[1], return_tensors="pt")["input_ids"]
    with steer(model, cell), torch.no_grad():
        logits = model(ids).logits[0, -1]
        beams = model.generate(ids, **GREEDY, num_beams=2, output_logits=True, return_dict_in_generate=True)
    torch.testing.assert_close(beams.logits[0][1], logits, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(model(ids).logits[0, -1], logits, atol=1e-2)


def test_what_cannot_be_steered_is_refused(plain, cell, tmp_path):
    model, _ = plain
    with pytest.raises(InputError, match="input_ids"), steer(model, cell):
        model(inputs_embeds=torch.zeros(1, 3, 32))
    for vector, message in [(DIRECTIONS[1], "give alpha and target"), (DIRECTIONS[1, :8], "8 wide")]:
        cell.write_bytes(
            VectorFile({1: vector}, {} if len(vector) > 8 else {"alpha": 1, "target": "text"}).encode(".gguf")
        )
        with pytest.raises(InputError, match=message), steer(model, cell, layer=1):
            pass


def test_a_decoding_loop_of_ones_own_steers_no_generated_token(plain, cell):
    model, tokenizer = plain
    ids, cache = tokenizer(QUESTIONS[1], return_tensors="pt")["input_ids"], hf.DynamicCache()
    with steer(model, cell, target="last"), torch.no_grad():
        whole = model.generate(ids, **GREEDY, min_new_tokens=2, output_logits=True, return_dict_in_generate=True)
        model(ids, past_key_values=cache)
        second = model(whole.sequences[:, ids.shape[1], None], past_key_values=cache).logits[0, -1]
    torch.testing.assert_close(second, whole.logits[1][0], atol=1e-4, rtol=1e-4)
