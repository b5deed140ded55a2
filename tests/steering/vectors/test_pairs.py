"""Concepts from contrast pairs: their files, the states that are read from them, and `pca`."""

import json

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

from steering.concepts.pairs import Side, read_pairs
from steering.errors import InputError
from steering.models.model import Model
from steering.vectors.extraction import pair_activations
from steering.vectors.methods import Activations, pca
from tests import tiny


@pytest.fixture
def pairs(tmp_path):
    for number in range(2):
        (tmp_path / f"{number}.png").write_bytes(tiny.noise(number))

    def read(*rows, read="last"):
        (tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return read_pairs(tmp_path / "pairs.jsonl", read)

    return read


def test_a_sides_own_column_goes_before_the_shared_one_in_any_format(pairs, tmp_path):
    found = pairs({"question": "Why?", "system": "Be calm.", "negative_system": "Be cross."})
    assert found.pairs == ((Side("", "Why?", "Be calm."), Side("", "Why?", "Be cross.")),)
    (tmp_path / "pairs.csv").write_text("My pairs\nQuestion;Positive_System;negative_system\nWhy?;Be calm.;Be cross.\n")
    assert read_pairs(tmp_path / "pairs.csv", "last") == found


def test_the_key_follows_the_sides_the_images_and_the_reading_but_not_the_order(pairs):
    first, second = {"positive": "a", "negative": "b"}, {"positive": "c", "negative": "d"}
    assert pairs(first, second).key == pairs(second, first).key
    others = [pairs(first), pairs(first, read="mean"), pairs({"positive": "b", "negative": "a"})]
    others += [pairs(first | {"image": name}) for name in ("0.png", "1.png")]
    assert len({each.key for each in others}) == 5


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"positive": "a", "negative": "a"}, "the same"),
        ({"good": "a", "bad": "b"}, "give 'positive' and 'negative'"),
        ({"positive": "a"}, "no value for 'negative'"),
        ({"positive_question": "Why?"}, "one side of this pair is empty"),
        ({"positive": "a", "negative": "b", "positive_photo": "0.png"}, "'positive_photo' is not read"),
        ({"positive_image": "0.png", "negative_image": "9.png"}, "there is no image"),
    ],
)
def test_a_bad_pair_is_named_with_its_line(pairs, row, message):
    with pytest.raises(InputError, match=f"pairs.jsonl:2: .*{message}"):
        pairs({"positive": "c", "negative": "d"}, row)


@pytest.mark.parametrize(("read", "count"), [("last", 1), ("mean", 4)])
def test_bare_text_is_read_at_its_last_token_or_over_all_but_the_bos(checkpoint, pairs, read, count):
    model = Model.load(checkpoint("gpt2"), "float32", "cpu", {})
    layer = pair_activations(model, pairs({"positive": "good", "negative": "evil"}, read=read))[1]
    ids = model.preprocessor.tokenizer(["good", "evil"], return_tensors="pt")["input_ids"]
    states = model.stack(input_ids=ids, output_hidden_states=True).hidden_states[2]
    np.testing.assert_allclose(layer.states, states[:, -count:].mean(1), atol=1e-4)
    assert layer.is_anchor.tolist() == [True, False]


@pytest.mark.parametrize(("texts", "reply"), [({}, ""), ({"positive": "Red", "negative": "Tan"}, " Red")])
def test_a_reply_to_an_image_is_read_in_the_chat_template(checkpoint, pairs, texts, reply):
    model = Model.load(checkpoint("idefics3"), "float32", "cpu", {})
    row = {"question": "Why?", "positive_image": "0.png", "negative_image": "1.png"} | texts
    layer = pair_activations(model, pairs(row, read="mean"))[1]
    ids = model.preprocessor.tokenizer.encode(reply, add_special_tokens=False)
    inputs = model.preprocessor.prompt([tiny.noise(0)], "Why?", 1).followed_by(ids)
    with torch.no_grad():
        states = model.network(**inputs, output_hidden_states=True).hidden_states[2][0]
    np.testing.assert_allclose(layer.states[0], states[-max(1, len(ids)) :].mean(0), atol=1e-4)
    assert not np.allclose(*layer.states, atol=1e-2)


@pytest.mark.parametrize("sign", [1, -1])
def test_pca_is_the_first_component_of_the_centred_pairs_and_points_to_the_positive_side(sign):
    rng = np.random.default_rng(0)
    states = rng.normal(size=(20, 2, 8)) + 30 * rng.normal(size=(20, 1, 8))
    states[:, 0, 3] += sign * 5
    places = np.arange(40)
    found = pca.direction(Activations(states.reshape(40, 8), places % 2 == 0, places // 2, [""] * 40), 0)
    [theirs] = PCA(1).fit((states - states.mean(1, keepdims=True)).reshape(40, 8)).components_
    assert abs(found @ theirs) == pytest.approx(1, abs=1e-5)
    assert sign * found[3] > 0.9
