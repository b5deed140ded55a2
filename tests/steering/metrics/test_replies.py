"""Replies that are easily misread, through `orchestrator.score`. All of them are model-written."""

import pytest

from orchestrator import score
from steering.metrics import Rubric

FRUIT = ["pear", "plum", "fig", "lime"]
YES_NO = ["yes", "no"]
UNPARSED = ("unparsed", 0)
RIGHT = ("ok", 1)
TEN_PLUMS = ["plum"] * 10
GOLDS = {"exact": "plum", "anls": "plum", "relaxed": "plum", "vqa": TEN_PLUMS}


@pytest.mark.parametrize(
    "reply",
    [
        "A. B. C. D.",
        "(A) (B) (C)",
        "A B A B A B",
        "A, A, A, A",
        "a b c d",
        "pear pear pear",
        "It is a pear. It is a pear. It is a pear.",
        "Options:\n(A) pear",
        "(A) pear\n(B) plum",
        "(A) pear\n(",
        "A or B",
    ],
)
def test_a_broken_reply_or_an_echo_of_the_options_is_unparsed(reply):
    assert score("choice", reply, "pear", FRUIT) == UNPARSED


@pytest.mark.parametrize(("metric", "word"), [("number", "3"), ("choice", "yes"), ("opening", "yes")])
def test_a_word_said_over_and_over_is_unparsed(metric, word):
    assert score(metric, word, word, YES_NO) == RIGHT
    assert score(metric, f"{word} " * 5, word, YES_NO) == UNPARSED


@pytest.mark.parametrize("reply", ["No idea, sorry.", "There is no way to tell.", "No one knows.", "Yes and no."])
def test_an_ordinary_no_is_not_the_answer(reply):
    assert score("choice", reply, "no", YES_NO) == UNPARSED


@pytest.mark.parametrize(
    ("reply", "gold"),
    [
        ("Yes, no question about it.", "yes"),
        ("Yes, a fork, though no knife.", "yes"),
        ("No, I see no fork.", "no"),
        ("There are no forks.", "no"),
    ],
)
def test_an_answer_stands_beside_an_ordinary_yes_or_no(reply, gold):
    assert score("choice", reply, gold, YES_NO) == RIGHT


@pytest.mark.parametrize("reply", ["A tricky one!", "One cannot say.", "Which one do you mean?", "One moment."])
def test_an_ordinary_one_is_not_a_number(reply):
    assert score("number", reply, 1) == score("choice", reply, "1", [1, 2, 3]) == UNPARSED


@pytest.mark.parametrize("reply", ["One.", "I see one fork.", "Only one", "There is just one."])
def test_one_that_counts_is_a_number(reply):
    assert score("number", reply, 1) == RIGHT


@pytest.mark.parametrize(
    "wrapping",
    [
        "<think>Perhaps (A), a pear, or 7.</think>\n{}",
        "A pear, or 7?</think>{}",
        "7 pears seem wrong, so \\boxed{{{}}}",
        "$\\boxed{{\\text{{{}}}}}$",
        "<reasoning>pear, 7</reasoning><answer> {} </answer>",
        '{{"reasoning": "not a pear, nor 7", "answer": "{}"}}',
        '```json\n{{"answer": "{}"}}\n```',
        "A pear has 7 pips.\nFinal answer: {}",
    ],
)
def test_every_metric_reads_the_answer_and_not_the_reasoning(wrapping):
    assert score("choice", wrapping.format("B"), "plum", FRUIT) == RIGHT
    assert score("number", wrapping.format(4), 4) == RIGHT
    for metric, gold in GOLDS.items():
        assert score(metric, wrapping.format("plum"), gold) == RIGHT


@pytest.mark.parametrize("metric", GOLDS)
def test_reasoning_that_never_ends_and_two_answers_are_unparsed(metric):
    assert score(metric, "<think>plum", GOLDS[metric]) == UNPARSED
    assert score(metric, "\\boxed{plum} \\boxed{fig}", GOLDS[metric]) == UNPARSED


@pytest.mark.parametrize("choices", [["Co", "CO"], ["5", "5!"], ["-1", "1"], ["C", "C++"]])
def test_options_that_differ_only_in_case_or_marks_stay_apart(choices):
    first, second = choices
    assert score("choice", "(B)", second, choices) == score("choice", second, second, choices) == RIGHT
    assert score("choice", "(A)", second, choices) == score("choice", first, second, choices) == ("ok", 0)


def test_a_label_in_brackets_is_a_label_even_where_options_are_letters():
    assert score("choice", "(B)", "A", ["B", "A", "O", "AB"]) == RIGHT


def test_strict_parsing_takes_the_reply_as_it_stands():
    assert score("choice", "<think>(A)</think> (B)", "plum", FRUIT, parse="strict") != RIGHT


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("choise", "A", "A"), "did you mean 'choice'"), (("number", "3", "many"), "cannot read the answer")],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        score(*arguments)


@pytest.mark.parametrize("key", ["answer", "animal"])
def test_half_of_an_escaped_emoji_in_a_reply_leaves_text_that_can_be_stored(key):
    grade = Rubric("exact", ("cat",)).assess(f'{{"{key}": "cat \\ud83d"}}')
    assert grade.parsed == "cat \N{REPLACEMENT CHARACTER}"
