"""The fixed set of answers that a question has, if it has one: its options, yes and no, or the digits."""

import re
from dataclasses import dataclass
from string import ascii_uppercase

from steering.metrics import Rubric, choice, exact, number

ARTICLE = re.compile(r"^(?:an?|the) +(?=\S)", re.IGNORECASE)


@dataclass(frozen=True)
class Answer:
    name: str
    spellings: tuple[str, ...]  # the ways in which a reply may begin to give it


@dataclass(frozen=True)
class AnswerSet:
    answers: tuple[Answer, ...] = ()
    gold: str | None = None  # the name of the right one


def _cased(*words: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(form for word in words for form in (word, word.lower(), word.capitalize())))


YES_AND_NO = (Answer("yes", _cased("yes")), Answer("no", _cased("no")))
DIGITS = tuple(Answer(str(digit), _cased(str(digit), number.SMALL[digit])) for digit in range(10))


def answer_set(rubric: Rubric, question: str) -> AnswerSet:
    if len(rubric.golds) != 1 or rubric.plugin or rubric.judging:
        return AnswerSet()
    if rubric.metric.has_options and len(rubric.choices) > 1:
        assert isinstance(rubric.expected, int)
        options = _options(rubric.choices, is_lettered=bool(choice.listed_in(question)))
        return AnswerSet(options, rubric.choices[rubric.expected])
    gold = number.in_digits(exact.normalised(rubric.golds[0]))
    for answers in (YES_AND_NO, DIGITS):
        if any(answer.name == gold for answer in answers):
            return AnswerSet(answers, gold)
    return AnswerSet()


def _options(choices: tuple[str, ...], is_lettered: bool) -> tuple[Answer, ...]:
    """An option begins with its letter, or with the first word that sets it apart, as "left" in "on the left"."""
    words = [ARTICLE.sub("", option).split() for option in choices]
    are_alike = [len(set(column)) == 1 for column in zip(*words, strict=False)]
    shared = [*are_alike, False].index(False)
    options = {}
    for place, option in enumerate(choices):
        spellings = _cased(*words[place][shared : shared + 1])
        if is_lettered and place < len(ascii_uppercase):
            spellings += (ascii_uppercase[place], f"({ascii_uppercase[place]}")
        options[option] = Answer(option, spellings)
    return tuple(options.values())
