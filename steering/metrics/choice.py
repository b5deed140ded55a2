"""The `choice` metric: the one option that a reply names, by its letter or by its text."""

import re
from collections.abc import Callable
from string import ascii_uppercase

from steering.metrics import Metric, as_option, exact, strict
from steering.metrics.english import DOUBT, without_look_alikes
from steering.metrics.number import in_digits
from steering.metrics.reply import is_broken

LEAD_IN = re.compile(
    r"^(?:.*?\b(?:answer|(?:correct|best|my) (?:option|choice))|option|choice)\b(?:\s+is\b|\s*:)[\s:]*",
    re.IGNORECASE | re.DOTALL,
)
LABELLED = re.compile(r"(?:\(([A-Z])\)|([A-Z])[.):])\s*(.*)", re.DOTALL)
LETTER = re.compile(
    r"""  \(([A-Za-z])\) | \[([A-Za-z])\]
        | \b(?i:option|choice)\s+([A-Z])\b
        | ^([A-Za-z])(?:\s*$|[.):,](?!\w)|\s*\n|\s+-\s)
        | ^([B-HJ-Z])\s | ^(A)\s+(?:is|because|since|as)\b    # "A" and "I" also open ordinary sentences
        | \bis\s+([A-Z])\W*$
    """,
    re.VERBOSE,
)
# Any capital that stands alone, but for the article and the pronoun
LONE_CAPITAL = re.compile(r"(?<![\w'.-])(?:([B-HJ-Z])|([AI])(?!\ +(?!(?:or|and|is)\b)\w\w|'))(?![\w-]|\.\w)")
LETTERS_ONLY = re.compile(r"\W*[a-z](?:(?:\W+|\W+(?:or|and)\W+)[a-z])+\W*", re.IGNORECASE)
# The prompt's list of options, from its heading on or cut short, or an offer of alternatives that is cut short
ECHO = re.compile(r"\b(?:choices|options)\b\s*(?:are\b|[:.\n])|\([A-Z]?\Z|(?:\bor|/)\s*\Z", re.IGNORECASE)
DENIAL = re.compile(r"(?:\bnot|n't|\bneither)\b[^.,;:\n]*", re.IGNORECASE)

ALIKE = strict.TRUTH | {word: truth for truth, word in strict.TRUTH.items()}
# "Yes" or "no" as a clause of its own, and "no" where it says that something is absent
INTERJECTION = re.compile(
    r"(?:^|[.,;:!/\n]|\b(?:or|and|but|is|say)\b)\W*?\b(yes|no)\b(?=\s*(?:$|[.,;:!?/\n\u2013\u2014-]|(?:or|and|yes|no)\b))",
    re.IGNORECASE,
)
OPENS_WITH_YES_OR_NO = re.compile(r"\W*(yes\b|no(?=\s+(?:it|there|they|the|this|that|i|he|she)\b))", re.IGNORECASE)
ABSENCE = re.compile(r"\b(?:there(?: is| are|'s| was| were)|see|shows?|contains?|has) no\b|^no \w", re.IGNORECASE)

LISTED_ON_LINES = re.compile(r"^[ \t]*\(?([A-Z])[.)]\s+(.+)", re.MULTILINE)
LISTED_IN_A_LINE = re.compile(r"\(([A-Z])\)\s+(.+?)(?=[,;]?(?: or)?\s+\([A-Z]\)\s|$)", re.MULTILINE)
SENTENCE_END = re.compile(r"[.?!](?:\s|$)")
MID_SENTENCE = re.compile(r"\w +\(A\)")  # In "Is it (A) left or (B) right of it?", where does an option end?


def listed_in(question: str) -> tuple[str, ...]:
    """Return the options that a question lists after it, as "(A) ... (B) ..." or on lines "A. ..." and "B. ..."."""
    if MID_SENTENCE.search(question):
        return ()
    on_lines = _in_order(LISTED_ON_LINES.findall(question))
    if on_lines:
        return on_lines
    in_a_line = _in_order(LISTED_IN_A_LINE.findall(question))
    if not in_a_line or any(SENTENCE_END.search(option) for option in in_a_line[:-1]):
        return in_a_line
    # The others are no sentences, so what follows a full stop in the last is not part of it.
    return (*in_a_line[:-1], SENTENCE_END.split(in_a_line[-1])[0])


def _in_order(found: list[tuple[str, str]]) -> tuple[str, ...]:
    letters = "".join(letter for letter, _ in found)
    return tuple(text.strip() for _, text in found) if len(found) > 1 and ascii_uppercase.startswith(letters) else ()


def listing(choices: tuple[str, ...]) -> str:
    return "".join(f"\n({letter}) {choice}" for letter, choice in zip(ascii_uppercase, choices, strict=False))


def two_way_letters(choices: tuple[str, ...]) -> frozenset[str]:
    """Return the letters that, once the options are listed, are the label of one and the text of another."""
    labels = dict(zip(ascii_uppercase, choices, strict=False))
    texts = {choice.upper() for choice in choices}
    return frozenset(letter for letter, choice in labels.items() if letter in texts and choice.upper() != letter)


def read(text: str, choices: tuple[str, ...]) -> int | None:
    """Return the option's index. A reply that names two options, or denies one, is unclear."""
    index = _read(text.strip(), choices)
    return choices.index(choices[index]) if choices and index is not None else index  # Equal options are one.


def _read(text: str, choices: tuple[str, ...]) -> int | None:
    unmarked = text.replace("*", "").replace("`", "").strip()
    body = LEAD_IN.sub("", unmarked)
    for whole in (text, unmarked, body):
        spelled = _spelled_out(whole, choices)
        if spelled:
            return _only(spelled)
    labelled = _label_and_own_text(body, choices)
    if labelled is not None:
        return labelled
    if is_broken(unmarked) or ECHO.search(body) or LETTERS_ONLY.fullmatch(body):
        return None
    return _mentioned(body, choices)


def _only(indices: set[int]) -> int | None:
    return next(iter(indices)) if len(indices) == 1 else None


def _spelled_out(text: str, choices: tuple[str, ...]) -> set[int]:
    """Find the options that are the whole text. The closest spelling counts, so that "CO" is not "Co"."""
    spellings: list[Callable[[str], str]] = [str, lambda text: text.removesuffix("."), str.casefold, plain]
    for spell in spellings:
        same = {choices.index(choice) for choice in choices if spell(choice) == spell(text) != ""}
        if same:
            return same
    alike = ALIKE.get(plain(text))
    return {index for index, choice in enumerate(choices) if plain(choice) == alike}


def _label_and_own_text(text: str, choices: tuple[str, ...]) -> int | None:
    """Read "(B)", or "(B)" with that option's text, whatever else the text might be taken for."""
    match = LABELLED.fullmatch(text)
    if not match:
        return None
    index = ascii_uppercase.index(match[1] or match[2])
    return index if index < len(choices) and plain(match[3]) in ("", plain(choices[index])) else None


def _mentioned(body: str, choices: tuple[str, ...]) -> int | None:
    options = [plain(choice) for choice in choices]
    all_options = " ".join([*options, *map(str.casefold, choices)])
    doubt = DOUBT.search(body)
    is_in_doubt = doubt is not None and doubt[0].casefold() not in all_options
    body = without_look_alikes(body, all_options)
    body = DENIAL.sub(lambda match: match[0] if plain(match[0]) in all_options else " ", body)

    letters = _letters(LETTER, body.strip(), choices)
    if letters and _letters(LONE_CAPITAL, _without_options(body, choices), choices) - letters:
        return None
    if is_in_doubt and not letters:
        return None
    named = _yes_or_no(body, options) if {"yes", "no"} <= set(options) else named_in(plain(body), options)
    # An explanation may mention other options, but it must not contradict the letter.
    agrees = letters and (not named or letters & named)
    return _only(letters if agrees else letters | named)


def _letters(pattern: re.Pattern[str], text: str, choices: tuple[str, ...]) -> set[int]:
    indices = {ascii_uppercase.index("".join(groups).upper()) for groups in pattern.findall(text)}
    return {index for index in indices if index < (len(choices) or len(ascii_uppercase))}


def _without_options(text: str, choices: tuple[str, ...]) -> str:
    """An option such as "Box A" holds a letter that is no label."""
    for choice in choices:
        if len(choice) > 1:
            text = text.replace(choice, " ")
    return text


def _yes_or_no(text: str, options: list[str]) -> set[int]:
    """These two count only as answers, and not as in "a dog, but no cat"."""
    said = {word.casefold() for word in INTERJECTION.findall(text) + OPENS_WITH_YES_OR_NO.findall(text)}
    if not said and ABSENCE.search(text.strip()):
        said = {"no"}
    others = named_in(plain(text), ["" if option in ("yes", "no") else option for option in options])
    return {options.index(word) for word in said} | others


def plain(text: str) -> str:
    return " ".join(in_digits(exact.normalised(text)).split())


def named_in(text: str, options: list[str]) -> set[int]:
    """Find options as whole words, longest first, so that "upper left" does not also count as "left"."""
    named = set()
    for option in sorted(filter(None, options), key=len, reverse=True):
        text, mentions = re.subn(rf"(?<!\w)(?<!\d\.){re.escape(option)}(?!\w|\.\d)", " ", text)
        if mentions and option not in ("a", "i"):  # In a sentence these are words.
            named |= {index for index, other in enumerate(options) if other == option}
    return named


METRIC = Metric(4, read, read_strictly=strict.option, spell=as_option, has_options=True)
