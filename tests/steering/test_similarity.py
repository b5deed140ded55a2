"""Triplets, their prompts, and the spaces fitted to judgments."""

import numpy as np
import pytest
from scipy import optimize, spatial

from steering.errors import InputError
from steering.metrics import Rubric
from steering.similarity import embedding
from steering.similarity.items import ROUND_THINGS, human_spaces, read_things
from steering.similarity.triplets import Demonstrated, Prompted, Triplets

THINGS = read_things(ROUND_THINGS)
BY_NAME = {thing.name: thing for thing in THINGS}


@pytest.fixture(scope="module")
def triplets():
    return Triplets(THINGS, "log", 200, 2400, 0)


@pytest.mark.parametrize(("rule", "conflicts"), [("linear", 10_941), ("log", 11_061)])
def test_the_round_things_have_their_known_number_of_conflicts(rule, conflicts):
    every = Triplets(THINGS, rule, 1, 1, 0)
    # Of 23,100 with an answer by kind, a few tie on size.
    assert (len(THINGS), 22_900 < len(every.rows) <= 23_100) == (46, True)
    assert (every.answers["size"] != every.answers["kind"]).sum() == pytest.approx(conflicts, abs=15)
    assert every.answers["size"].mean() == pytest.approx(0.5, abs=0.02)


def test_each_gold_answer_is_the_nearer_option(triplets):
    for size, kind in zip(*(triplets.samples("train", name, 8) for name in ("size", "kind")), strict=True):
        reference, options = BY_NAME[size.prompt.split(" + ")[0]], [BY_NAME[name] for name in size.rubric.choices]
        assert size.rubric.golds[0] == min(options, key=lambda thing: abs(np.log(thing.size / reference.size))).name
        assert [option.name for option in options if option.kind == reference.kind] == [*kind.rubric.golds]
        assert size.key == kind.key


def test_selection_evaluation_and_examples_share_no_triplet_in_any_order(triplets):
    examples = {n for asked in range(300) for n in triplets.examples(asked)}
    used = [(row[0], frozenset(row[1:])) for row in triplets.rows[[*range(2600), *examples]].tolist()]
    assert len(set(used)) == len(used)
    assert (triplets.rows == Triplets(THINGS, "log", 200, 2400, 0).rows).all()
    assert (triplets.rows != Triplets(THINGS, "log", 200, 2400, 1).rows).any()


def test_the_prompts_have_the_appendixs_form(triplets):
    sample = triplets.samples("test", "size", 8)[0]
    (a, b), reference = sample.rubric.choices, sample.prompt.split(" + ")[0]
    question, rest = (
        f"{reference} + {a} OR {reference} + {b}?",
        "Respond only with the name of the item exactly as written.",
    )
    assert sample.prompt == f"{question}\n{reference} +"
    assert Prompted(triplets, "kind")(sample).endswith(
        f"item in terms of kind. {rest} {question} answer: {reference} +"
    )
    assert "in terms of" not in Prompted(triplets, None)(sample)
    assert Prompted(triplets, "size", 14)(sample).count("answer:") == 15
    size, kind = (Demonstrated(triplets, dimension, 14)(sample) for dimension in ("size", "kind"))
    assert (size.count("?"), size[-2:], question in size) == (15, " +", False)
    assert size != kind
    assert size.split(", ")[-1] == kind.split(", ")[-1]


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ("Grape, pea + grapefruit OR", ("ok", 1)),
        ("**grape**\n\ngrapefruit is not", ("ok", 1)),
        ("grapefruit.", ("ok", 0)),
        ("grape OR pea + grapefruit?", ("unparsed", 0)),
        ("lime, grape", ("unparsed", 0)),
        ("A", ("unparsed", 0)),
    ],
)
def test_a_reply_is_read_up_to_where_it_runs_on_and_is_never_guessed(reply, outcome):
    assert Rubric("opening", ("grape",), ("grapefruit", "grape")).grade(reply) == outcome


def judged(points, noise, rng):
    rows = np.array([rng.choice(len(points), 3, replace=False) for _ in range(2400)])
    first, second = (np.linalg.norm(points[rows[:, 0]] - points[rows[:, n]], axis=1) for n in (1, 2))
    return np.where(((first < second) ^ (rng.random(len(rows)) < noise))[:, None], rows, rows[:, [0, 2, 1]])


@pytest.mark.parametrize("seed", range(3))
def test_noisy_judgments_give_back_their_points_and_shuffled_ones_do_not(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(46, 2))
    noisy, shuffled = (embedding.fit(judged(points, noise, rng), 46, 5, 5, 0) for noise in (0.1, 0.5))
    recovered, by_chance = (embedding.procrustes(fit.space[:, :2], points) for fit in (noisy, shuffled))
    print(f"r2 {recovered:.3f} and {by_chance:.3f}; held out {noisy.held_out_accuracy:.2f}")
    assert (recovered > 0.9, by_chance < 0.12) == (True, True)
    assert (noisy.held_out_accuracy > 0.8, shuffled.held_out_accuracy) == (True, pytest.approx(0.5, abs=0.08))
    assert noisy.variance[1] > 0.85 > shuffled.variance[1]


def test_the_gradient_is_the_losss_own():
    rng = np.random.default_rng(0)
    rest = judged(rng.normal(size=(6, 2)), 0.1, rng)[:40], rng.random(40), 6
    value, slope = (lambda x, n=n: embedding._loss(x, *rest)[n] for n in (0, 1))
    assert optimize.check_grad(value, slope, rng.normal(size=18)) < 1e-4


def test_procrustes_is_one_less_scipys_disparity():
    a, b = np.random.default_rng(0).normal(size=(2, 20, 2))
    assert embedding.procrustes(a, a + b) == pytest.approx(1 - spatial.procrustes(a, a + b)[2])
    assert embedding.procrustes(a, 3 * a[:, ::-1] + 7) == pytest.approx(1)


def test_the_human_file_is_matched_by_name(tmp_path):
    rows = [f'"{n}","{thing.name.replace(" ", "_")}",NA,{n},1,{-n},2' for n, thing in enumerate(THINGS)]
    (path := tmp_path / "h.csv").write_text("\n".join(['"","Item","StandDiam","knd1","knd2","sz1","sz2"', *rows[::-1]]))
    spaces = human_spaces(path, THINGS)
    assert (spaces["kind"][3].tolist(), spaces["size"][3].tolist()) == ([3, 1], [-3, 2])
    path.write_text(path.read_text().replace("yoga_ball", "ball"))
    with pytest.raises(InputError, match="no row for: yoga ball"):
        human_spaces(path, THINGS)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("Pea,plant,1", "also at"),
        ("fig,plant,big", "plain number"),
        ("fig,plant,0", "above zero"),
        ("a + b,plant,1", "plus"),
    ],
)
def test_a_bad_item_is_named(tmp_path, row, message):
    (path := tmp_path / "items.csv").write_text(ROUND_THINGS.read_text() + row)
    with pytest.raises(InputError, match=f"items.csv:48: .*{message}"):
        read_things(path)
