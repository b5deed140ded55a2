import pytest

from steering.metrics import Rubric
from steering.metrics.answers import answer_set
from steering.models.answer_tokens import AnswerTokens
from tests import tiny


def spellings(found):
    return {answer.name: set(answer.spellings) for answer in found.answers}


def test_an_option_begins_at_the_word_that_sets_it_apart():
    found = answer_set(Rubric("choice", ("on the right",), ("on the left", "on the right")), "Where?")
    assert spellings(found) == {"on the left": {"left", "Left"}, "on the right": {"right", "Right"}}
    assert found.gold == "on the right"


def test_a_letter_counts_only_if_the_question_lists_the_options():
    rubric = Rubric("choice", ("B",), ("a cat", "the dog"))
    found = answer_set(rubric, "Which?\n(A) a cat\n(B) the dog")
    assert (found.gold, spellings(found)["the dog"]) == ("the dog", {"dog", "Dog", "B", "(B"})
    assert spellings(answer_set(rubric, "Which?"))["a cat"] == {"cat", "Cat"}


@pytest.mark.parametrize(
    ("metric", "golds", "gold", "size"),
    [
        ("number", ("Three",), "3", 10),
        ("number", ("3.0",), "3", 10),
        ("exact", ("No.",), "no", 2),
        ("number", ("12",), None, 0),
        ("exact", ("Paris",), None, 0),
        ("vqa", ("yes", "no", "yes"), None, 0),
    ],
)
def test_which_other_questions_have_fixed_answers(metric, golds, gold, size):
    found = answer_set(Rubric(metric, golds), "Well?")
    assert (found.gold, len(found.answers)) == (gold, size)


def begun(choices, question):
    """The stand-in tokenizer has a token for each letter."""
    tokenizer = tiny.tokenizer()
    tokens = AnswerTokens.of(tokenizer, answer_set(Rubric("choice", choices[:1], choices), question).answers)
    return {tokenizer.decode([token]): name for token, name in tokens.names.items()}


def test_a_label_is_not_taken_for_the_start_of_another_option_and_a_bracket_begins_none():
    assert begun(("bus", "van"), "Which? (A) bus (B) van") == {
        "A": "bus",
        "b": "bus",
        "B": "van",
        "v": "van",
        "V": "van",
    }


def test_options_that_begin_alike_give_no_log_probabilities():
    assert begun(("cat", "cow", "dog"), "Which?") == {}
