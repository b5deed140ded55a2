"""SAE files in each format, and the vectors made from them."""

import numpy as np
import pytest
import torch

from steering.concepts import built_in
from steering.errors import InputError
from steering.models.model import Model
from steering.vectors.extraction import Extractor, activations
from steering.vectors.methods import Activations, unit
from steering.vectors.methods.projection import Projection
from steering.vectors.methods.random import RandomRecipe
from steering.vectors.methods.sae import SaeRecipe
from steering.vectors.recipe import Backbone, Recipe
from steering.vectors.saes import Release
from tests import stand_ins, tiny

STATES = np.random.default_rng(9).normal(size=(6, tiny.WIDTH)).astype(np.float32)
A = stand_ins.sae_arrays(1)
LENGTHS = np.linalg.norm(A["W_dec"], axis=1)


def site(folder, format, layer=1):
    return Release.find(format, str(folder), folder, "16k", None).site(layer)


def check(sae, expected):
    assert 0 < (expected > 0).mean() < 0.6
    np.testing.assert_allclose(sae.load(tiny.WIDTH).strengths(STATES), expected, rtol=1e-4, atol=1e-4)


def test_gemmascope_takes_the_canonical_sparsity_and_subtracts_no_bias(tmp_path):
    stand_ins.write_gemmascope(tmp_path, 1)
    raw = STATES @ A["W_enc"] + A["b_enc"]
    check(site(tmp_path, "gemmascope"), raw * (raw > 0.5) * LENGTHS)


def test_llamascope_scales_its_input_and_threshold_and_keeps_features_in_columns(tmp_path):
    stand_ins.write_llamascope(tmp_path, 1)
    a, scale = {name: torch.from_numpy(x).bfloat16().float().numpy() for name, x in A.items()}, tiny.WIDTH**0.5 / 3
    raw = scale * STATES @ a["W_enc"] + a["b_enc"]
    check(site(tmp_path, "llamascope"), raw * (raw > 0.25 * scale) * np.linalg.norm(a["W_dec"], axis=1) / scale)


def test_saelens_reads_each_architecture_at_the_layer_of_its_hook(tmp_path):
    threshold = {"threshold": np.full(stand_ins.FEATURES, 3, np.float32)}
    stand_ins.write_saelens(tmp_path / "a", A, "blocks.1.hook_resid_pre")
    stand_ins.write_saelens(tmp_path / "b", A | threshold, "blocks.1.hook_resid_post", architecture="jumprelu")
    stand_ins.write_saelens(tmp_path / "c", A, "model.layers.2", architecture="topk", k=1)
    raw = (STATES - A["b_dec"]) @ A["W_enc"] + A["b_enc"]
    for layer, fires in enumerate([raw > 0, raw > 3, raw == raw.max(axis=1, keepdims=True)]):
        check(site(tmp_path, "saelens", layer), raw * fires * LENGTHS)


@pytest.mark.parametrize(
    ("hook", "settings", "message"),
    [
        ("blocks.1.hook_mlp_out", {}, "not the residual stream"),
        ("blocks.1.hook_resid_post", {"architecture": "gated"}, "architecture is 'gated'"),
        ("blocks.1.hook_resid_post", {"normalize_activations": "layer_norm"}, "is 'layer_norm'"),
        ("blocks.3.hook_resid_post", {}, r"no SAE for layer 1, only for \[3\]"),
    ],
)
def test_an_sae_that_would_be_misread_is_refused(tmp_path, hook, settings, message):
    stand_ins.write_saelens(tmp_path / "a", A, hook, **settings)
    with pytest.raises(InputError, match=message):
        site(tmp_path, "saelens")


def test_candidates_are_each_anchors_strongest_at_the_saes_own_layer(tmp_path, checkpoint):
    """Feature n reads coordinate n. Feature 1 is weaker than 2, but its decoder row is longer."""
    eye, zero = np.eye(tiny.WIDTH, dtype=np.float32), np.zeros(tiny.WIDTH, np.float32)
    decoder = eye * np.where(np.arange(tiny.WIDTH) == 1, 5, 1)[:, None].astype(np.float32)
    stand_ins.write_saelens(tmp_path / "a", {"W_enc": eye, "W_dec": decoder, "b_enc": zero, "b_dec": zero}, "layers.1")
    states = np.stack([9 * eye[0] + eye[1] + 2 * eye[2], eye[0] + 50 * eye[7], 4 * eye[3], eye[0]])
    layer = Activations(states, np.array([True, False, True, False]), np.array([0, 0, 1, 1]), [])
    recipe = SaeRecipe(Backbone(checkpoint("llama"), "float32"), (), "sae", 0, site(tmp_path, "saelens"), 2, None, None)

    candidates = recipe.derive([None, layer, None])
    assert [(c.feature, c.anchor_share, c.control_share) for c in candidates] == [(0, 0.5, 1), (1, 0.5, 0), (3, 0.5, 0)]
    kept = [candidate for candidate in candidates if candidate.is_selective]
    np.testing.assert_allclose(recipe.directions(kept), [zero, unit(eye[1] + eye[3])])
    assert not recipe.directions([]).any()


@pytest.fixture(scope="module")
def counting(checkpoint):
    model = Model.load(checkpoint("llama"), "float32", "cpu", {})
    return model, (Backbone(checkpoint("llama"), "float32"), built_in("counting").sentences)


def test_a_random_vector_has_the_length_of_the_real_one_and_no_other_likeness(counting):
    model, about = counting
    real = Recipe(*about, "mean_shift", 0)
    controls = [RandomRecipe(*about, "random", *each) for each in [(0, real), (1, real), (0, None)]]
    real, first, second, of_unit_length = map(Extractor(model).derive, [real, *controls])
    for vector, length in [
        (first, np.linalg.norm(real, axis=1)),
        (second, np.linalg.norm(real, axis=1)),
        (of_unit_length, 1),
    ]:
        np.testing.assert_allclose(np.linalg.norm(vector, axis=1), length, rtol=1e-5)
    assert all(
        abs(unit(a) @ unit(b)) < 0.7 for a, b in [(first[1], second[1]), (first[1], real[1]), (first[1], first[2])]
    )
    assert len({control.key for control in controls}) == 3


def test_a_projection_keeps_the_two_widest_directions_and_names_its_tokens(counting):
    model, about = counting
    points = [point for point in Extractor(model).derive(Projection(*about, "projection", 0)) if point["layer"] == 2]
    spreads = np.linalg.eigvalsh(np.cov(activations(model, about[1])[2].states.T))[:-3:-1]
    np.testing.assert_allclose([np.var([point[axis] for point in points], ddof=1) for axis in "xy"], spreads, rtol=1e-3)
    assert "".join(point["token"] for point in points if point["is_anchor"]).startswith("zeroone")


def test_an_older_saelens_config_is_read_under_its_own_names(tmp_path):
    older = {"metadata": None, "hook_point": "blocks.1.hook_resid_post", "activation_fn_kwargs": {"k": 1}}
    raw = (STATES - A["b_dec"]) @ A["W_enc"] + A["b_enc"]
    for name in ("activation_fn", "activation_fn_str"):
        stand_ins.write_saelens(tmp_path / name / "a", A, None, **older, **{name: "topk"})
        check(site(tmp_path / name, "saelens"), raw * (raw == raw.max(axis=1, keepdims=True)) * LENGTHS)
