"""The benchmarks' metrics, against published vectors and pycocoevalcap, and the authors' strict rules."""

import random
from statistics import fmean

import pytest
from pycocoevalcap.cider.cider import Cider

from steering.datasets import Item
from steering.datasets.samples import Task
from steering.errors import InputError
from steering.metrics import Rubric, cider, vqa

# Replies and gold answers for which the pix2struct project publishes each metric's mean.
PAIRS = [("abc", "abc"), ("abc", "Abc"), ("Abc", "abc"), ("100%", "96%"), ("100%", "94%"), ("100%", "0.96")]
PAIRS += [("100%", "0.94"), ("Don't", "Won't")]


def scores(metric, replies, golds):
    samples = Task(metric).pose([Item("", (), "?", tuple(each), (), "test", "here") for each in golds])
    return [sample.rubric.grade(reply)[1] for sample, reply in zip(samples, replies, strict=True)]


@pytest.mark.parametrize(("metric", "mean"), [("anls", 47.5), ("relaxed", 62.5), ("cider", 128.6)])
def test_the_published_means(metric, mean):
    found = scores(metric, [reply for reply, _ in PAIRS], [[gold] for _, gold in PAIRS])
    assert 100 * fmean(found) == pytest.approx(mean, abs=0.05)


@pytest.mark.parametrize(
    ("reply", "score"), [("The Coca", 0), ("CocaCola", 0.89), ("Coca  cola", 1), ("Coca Cola.", 0.9)]
)
def test_anls_takes_the_nearest_answer(reply, score):
    assert scores("anls", [reply], [["Coca Cola", "Coca Cola Company"]]) == [pytest.approx(score, abs=0.005)]


def test_anls_keeps_exactly_a_half():
    assert scores("anls", ["ab", "a"], [["abcd"]] * 2) == [0.5, 0]


@pytest.mark.parametrize(
    ("reply", "gold", "score"),
    [
        ("", "14", 0),
        ("no", "Norway", 0),
        ("1,900", "1,200", 0),
        ("14.6", "14", 1),
        ("14.8", "14", 0),
        ("0", "0", 1),
        ("YES", "Yes", 1),
    ],
)
def test_relaxed_accuracy_has_none_of_the_authors_loopholes(reply, gold, score):
    assert scores("relaxed", [reply], [[gold]]) == [score]


def test_vqa_accuracy_climbs_the_official_ladder():
    golds = [["2"] * votes + ["3"] * (10 - votes) for votes in range(6)]
    assert scores("vqa", ["Two."] * 6, golds) == pytest.approx([0, 0.3, 0.6, 0.9, 1, 1])


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("2.5", "2.5"),
        ("T-shirt", "t shirt"),
        ("a kid", "kid"),
        ("dont", "don't"),
        ("None!", "0"),
        ("1,200", "1200"),
        ("well", "well"),
    ],
)
def test_vqa_answers_are_normalised(text, plain):
    assert vqa.normalised(text) == plain


def test_a_metric_is_given_as_many_answers_as_it_can_use():
    with pytest.raises(InputError, match="at least 4"):
        scores("vqa", ["a"], [["a"]])
    with pytest.raises(InputError, match="one answer, not a list"):
        scores("exact", ["a"], [["a", "b"]])


def test_cider_equals_pycocoevalcap():
    rng, words = random.Random(0), "a a a the dog cat man rides sits on red bus near two trees".split()  # noqa: SIM905

    def caption():
        return " ".join(rng.choices(words, k=rng.randint(1, 14)))

    golds = [[caption() for _ in range(5)] for _ in range(60)]
    replies = [rng.choice([caption(), each[0], each[1] + " dog dog"]) for each in golds]
    _, expected = Cider().compute_score(dict(enumerate(golds)), {n: [reply] for n, reply in enumerate(replies)})
    assert scores("cider", replies, golds) == pytest.approx(expected.tolist())
    assert max(expected) > 1


@pytest.mark.parametrize(
    ("caption", "tokens"),
    [
        ("A man's dog doesn't sit, it RUNS!", "a man 's dog does n't sit it runs"),
        ('Two black-and-white "STOP" signs at 5:30.', "two black-and-white stop signs at 5:30"),
        ("A U.S. flag & 2.5 cakes; 100% cannot fit...", "a u.s. flag & 2.5 cakes 100 % can not fit"),
    ],
)
def test_captions_are_cut_as_the_penn_treebank_tokenizer_cuts_them(caption, tokens):
    assert cider.tokens(caption) == tokens.split()


def test_a_caption_is_rescored_when_the_rest_of_its_split_changes():
    items = [
        Item("", (), "?", (gold,), (), split, "") for gold, split in [("a", "test"), ("b", "test"), ("c", "train")]
    ]
    keys = [Task("cider").pose(some)[0].rubric.key for some in (items, items[:2], items[:1])]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(
    ("reply", "right"),
    [
        ("(B) right", 1),
        ("b.", 1),
        ("Answer: B.", 1),
        ("right", 1),
        ("(A)", 0),
        ("B. right", None),
        ("B)", None),
        ("The answer is B", None),
        ("", None),
        ("(E)", None),
    ],
)
def test_the_strict_letter_rule(reply, right):
    expected = ("unparsed", 0) if right is None else ("ok", right)
    assert Rubric("choice", ("(B)",), ("left", "right"), strict=True).grade(reply) == expected


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("reply", ["yes", "True.", "A"])
def test_yes_and_true_are_right_about_a_true_statement(reply, strict):
    assert Rubric("choice", ("(A)",), ("Yes", "No"), strict).grade(reply) == ("ok", 1)


@pytest.mark.parametrize(("reply", "number"), [("7.", 7), ("(c)", 3), ("there are 5 or 6", 5), ("three", None)])
def test_the_strict_number_rule(reply, number):
    assert Rubric("number", (str(number or 3),), strict=True).grade(reply) == (("ok", 1) if number else ("unparsed", 0))
