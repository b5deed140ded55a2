import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steering.metrics import Rubric, choice, number

SIDES = ("left", "right")


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ("Three", 3),
        ("3.", 3),
        ("3.0", 3),
        ("**3**", 3),
        ("-2", -2),
        ("2.5", 2.5),
        ("1,200", 1200),
        ("Answer: 7", 7),
        ("There are twenty-one circles.", 21),
        ("two hundred and five", 205),
        ("one thousand two hundred", 1200),
        ("a dozen", 12),
        ("Seventeen", 17),
        ("None", 0),
        ("There are no circles.", 0),
        ("There are 4 circles, and each one is red. So 4.", 4),
        ("2 red and 3 blue, so the answer is 5.", 5),
        ("3. The red one and 2 others.", 3),
        ("1. A circle\n2. A square", None),
        ("5 or 6", None),
        ("The answer is 5 or 6", None),
        ("3-4", None),
        ("more than 3", None),
        ("not three", None),
        ("A 3D shape", None),
        ("someone", None),
        ("No one knows", None),
        ("There are 5 in total: 2 red and 3 blue.", 5),
        ("There are 3 circles. The first one is red.", 3),
        ("negative three", -3),
        ("There aren't 3 circles", None),
        ("The answer is 3 and a half", None),
        ("There are no circles, only 3 squares.", None),
        ("Maybe you mean the blue one?", None),
        ("", None),
    ],
)
def test_numbers_are_read_as_a_person_would(reply, value):
    assert number.read(reply) == value


@pytest.mark.parametrize(
    ("reply", "index"),
    [
        *((reply, 1) for reply in ["B", "b.", "B.", "B)", "(b)", "**B**", "Answer: B", "Answer: (B) right", "Right."]),
        *((reply, 1) for reply in ["B. right", "The answer is B", "Option B", "B right", "It is B.", "B\nBecause"]),
        ("The circle is to the right of the square.", 1),
        ("A circle is on the right", 1),
        ("It is not left; it is right.", 1),
        ("(B) right, as the square is on the left", 1),
        ("A", 0),
        ("(A) left. The other option is right.", 0),
        ("The answer is A because it is closer.", 0),
        ("Not left.", None),
        ("Not (B)", None),
        ("A. left", 0),
        *((reply, None) for reply in ["", "A circle", "I think so", "C", "left or right", "A or B", "(A) or (B)"]),
        *((reply, None) for reply in ["(A) right", "It is not on the left", "Bright", "Answer:", "A, B"]),
    ],
)
def test_choices_are_read_as_a_person_would(reply, index):
    assert choice.read(reply, SIDES) == index


@pytest.mark.parametrize(
    ("reply", "choices", "index"),
    [
        ("Three", ("3", "2", "1"), 0),
        ("There are 12.", ("1", "2", "12"), 2),
        ("It is 2.5", ("2", "5"), None),
        ("in the upper left", ("left", "upper left"), 1),
        ("It is not true.", ("true", "false"), None),
        ("No, it is not.", ("yes", "no"), 1),
        ("It is not visible", ("visible", "not visible"), 1),
        ("Answer: D", (), 3),
    ],
)
def test_choices_that_resemble_one_another(reply, choices, index):
    assert choice.read(reply, choices) == index


@pytest.mark.parametrize(
    "question",
    [
        "Side? (A) left (B) right",
        "Side?\n(A) left\n(B) right",
        "?\nA. left\nB) right",
        "Side? (A) left, or (B) right. Be brief.",
    ],
)
def test_options_are_found_in_the_question(question):
    assert choice.listed_in(question) == SIDES


def test_options_in_the_middle_of_a_sentence_are_not_guessed_at():
    assert choice.listed_in("Is the cup (A) left or (B) right of the plate?") == ()


@pytest.mark.parametrize(("gold", "value"), [("3.0E+00", 3), ("Twelve", 12), ("#DIV/0!", None), ("2,5", None)])
def test_a_gold_number_is_a_number_and_nothing_else(gold, value):
    assert Rubric("number", (gold,), ()).expected == value


@pytest.mark.parametrize(
    ("rubric", "reply", "grade"),
    [
        (Rubric("exact", ("Yes",), ()), "  yes! ", ("ok", 1)),
        (Rubric("exact", ("Yes",), ()), "yes it is", ("ok", 0)),
        (Rubric("exact", ("Yes",), ()), " . ", ("unparsed", 0)),
        (Rubric("number", ("3.0",), ()), "Three", ("ok", 1)),
        (Rubric("number", ("0",), ()), "", ("unparsed", 0)),
        (Rubric("choice", ("(B)",), SIDES), "right", ("ok", 1)),
        (Rubric("choice", ("right",), SIDES), "A.", ("ok", 0)),
        (Rubric("choice", ("A",), SIDES), "", ("unparsed", 0)),
    ],
)
def test_grades(rubric, reply, grade):
    assert rubric.grade(reply) == grade


FRAGMENTS = [*"-.,()AB19 \n", "one ", "hundred ", "thousand ", "a ", "answer ", "not ", "left", "\u0663", "\u017f"]


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.text() | st.lists(st.sampled_from(FRAGMENTS)).map("".join))
def test_any_reply_gets_a_grade(reply):
    for rubric in (Rubric("exact", ("a",), ()), Rubric("number", ("1",), ()), Rubric("choice", ("A",), SIDES)):
        assert rubric.grade(reply) in [("ok", 1), ("ok", 0), ("unparsed", 0)]


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from(["{}", " {}.", "There are {} cats.", "Answer: {}", "**{}**", "{}.0"]))
def test_a_number_is_read_however_it_is_dressed(number, dress):
    grades = [Rubric("number", (str(gold),)).grade(dress.format(number)) for gold in (number, number + 1)]
    assert grades == [("ok", 1), ("ok", 0)]


@settings(derandomize=True, deadline=None)
@given(
    st.permutations(["left", "right", "above", "below"]),
    st.integers(0, 3),
    st.sampled_from(["{letter}", "({letter})", "Answer: {letter}", "{text}", "It is {text}.", "({letter}) {text}"]),
)
def test_a_choice_is_read_by_letter_or_text_in_any_order(choices, picked, dress):
    reply = dress.format(letter="ABCD"[picked], text=choices[picked])
    scores = [Rubric("choice", (gold,), tuple(choices)).grade(reply)[1] for gold in choices]
    assert scores == [float(place == picked) for place in range(4)]
