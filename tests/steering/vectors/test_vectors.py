import numpy as np
import pytest
import torch

from steering.concepts import BUILT_IN, Sentence, read_concept
from steering.errors import InputError
from steering.models.model import Model
from steering.vectors.extraction import Extractor, activations
from steering.vectors.methods import Activations, probe
from steering.vectors.recipe import Backbone, Recipe
from tests import tiny


@pytest.fixture(scope="module", params=["llama", "paligemma"])
def backbone(request, checkpoint):
    return Model.load(checkpoint(request.param), "float32", "cpu", {})


def test_the_four_concepts_have_twenty_anchors_each():
    for name in ("spatial_relationship", "counting", "attribute", "entity"):
        assert len({sentence.anchor for sentence in read_concept(BUILT_IN[name])}) == 20


def test_an_anchor_must_be_a_whole_word_of_its_sentence(tmp_path):
    (tmp_path / "c.csv").write_text("sentence,anchor\nThe cat is on the mat,on\nOnly a lemon,on\n")
    with pytest.raises(InputError, match=r"c\.csv:3: the anchor 'on'"):
        read_concept(tmp_path / "c.csv")


def test_every_sub_token_of_every_occurrence_is_an_anchor_and_bos_is_dropped(backbone):
    layers = activations(backbone, [Sentence("On a lemon, on", "on")])  # Tiny tokenizers make a token of each byte.
    assert len(layers) == tiny.DEPTH
    assert np.flatnonzero(layers[0].is_anchor).tolist() == [0, 1, 12, 13]
    assert layers[0].states.shape == (14, tiny.WIDTH)


def test_mean_shift_reads_each_block_s_output(backbone, checkpoint):
    sentences = (Sentence("a red b", "red"), Sentence("go up", "up"))
    vector = Extractor(backbone).derive(Recipe(Backbone(checkpoint("llama"), "float32"), sentences, "mean_shift", 0))

    states = []
    with backbone.stack.norm.register_forward_hook(lambda module, inputs, output: inputs[0]):
        for sentence in sentences:
            ids = backbone.preprocessor.tokenizer(
                "<bos>" + sentence.text, add_special_tokens=False, return_tensors="pt"
            )
            hidden = backbone.stack(input_ids=ids["input_ids"], output_hidden_states=True).hidden_states
            states.append(torch.cat(hidden)[1:, 1:])
    states = torch.cat(states, dim=1)
    anchors = np.isin(np.arange(12), [2, 3, 4, 10, 11])
    np.testing.assert_allclose(vector, states[:, anchors].mean(1) - states[:, ~anchors].mean(1), atol=1e-4)


def test_the_probe_points_at_the_anchors_within_half_as_many_components_as_sentences():
    rng = np.random.default_rng(0)
    planted, is_anchor = np.eye(64)[5], np.arange(140) < 20
    states = (rng.normal(size=(140, 64)) + 6 * np.outer(is_anchor, planted) + 50).astype(np.float32)
    direction = probe.direction(Activations(states, is_anchor, np.arange(len(states)) * 20 // len(states), []), 0)

    assert np.linalg.norm(direction) == pytest.approx(1)
    assert direction @ planted > 0.85
    components = np.linalg.svd(states - states.mean(0))[2][:10]
    assert np.linalg.norm(components @ direction) == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(
        probe.direction(Activations(states * 100, is_anchor, np.arange(len(states)) * 20 // len(states), []), 0),
        direction,
        atol=1e-4,
    )


def test_an_anchor_needs_no_gaps_in_a_script_that_has_none():
    assert Sentence("\u732b\u5728\u5de6\u8fb9", "\u5de6").spans == [(2, 3)]
