"""The `choice` metric: the one option that a reply names, by its letter or by its text."""

import re
from string import ascii_uppercase

from steering.metrics import Metric, exact, strict
from steering.metrics.number import in_digits

LEAD_IN = re.compile(
    r"^(?:.*?\b(?:answer|(?:correct|best|my) (?:option|choice))|option|choice)\b(?:\s+is\b|\s*:)[\s:]*",
    re.IGNORECASE | re.DOTALL,
)
LETTER = re.compile(
    r"""  \(([A-Za-z])\) | \[([A-Za-z])\]
        | \b(?i:option|choice)\s+([A-Z])\b
        | ^([A-Za-z])(?:\s*$|[.):,](?!\w)|\s*\n|\s+-\s)
        | ^([B-HJ-Z])\s | ^(A)\s+(?:is|because|since|as)\b    # "A" and "I" also open ordinary sentences
        | \bis\s+([A-Z])\W*$
    """,
    re.VERBOSE,
)
LETTER_LIST = re.compile(r"^\(?[A-Z]\)?\s*(?:,|/|or\b|and\b)\s*\(?[A-Z]\b")
DENIAL = re.compile(r"(?:\bnot|n't|\bneither)\b[^.,;:\n]*", re.IGNORECASE)
ALIKE = strict.TRUTH | {word: truth for truth, word in strict.TRUTH.items()}
LISTS = [
    re.compile(r"^\(?([A-Z])[.)]\s+(.+)", re.MULTILINE),  # an option a line
    re.compile(r"\(([A-Z])\)\s+(.+?)(?=[,;]?(?: or)?\s+\([A-Z]\)\s|[.?!](?:\s|$)|$)", re.MULTILINE),
]
MID_SENTENCE = re.compile(r"\w +\(A\)")  # In "Is it (A) left or (B) right of it?", where does an option end?


def listed_in(question: str) -> tuple[str, ...]:
    """Return the options that a question lists after it, as "(A) ... (B) ..." or on lines "A. ..." and "B. ..."."""
    for pattern in LISTS:
        found = pattern.findall(question)
        in_order = len(found) > 1 and ascii_uppercase.startswith("".join(letter for letter, _ in found))
        if in_order and not MID_SENTENCE.search(question):
            return tuple(text.strip() for _, text in found)
    return ()


def listing(choices: tuple[str, ...]) -> str:
    return "".join(f"\n({letter}) {choice}" for letter, choice in zip(ascii_uppercase, choices, strict=False))


def read(text: str, choices: tuple[str, ...]) -> int | None:
    """Return the option's index. A reply that names two options, or denies one, is unclear."""
    options = [plain(choice) for choice in choices]
    body = LEAD_IN.sub("", text.replace("*", "").strip())
    for whole in (plain(text), plain(body), ALIKE.get(plain(body))):
        if whole and whole in options:
            return options.index(whole)
    if LETTER_LIST.match(body):
        return None
    body = DENIAL.sub(lambda match: match[0] if plain(match[0]) in " ".join(options) else " ", body)
    letters = {ascii_uppercase.index("".join(groups).upper()) for groups in LETTER.findall(body)}
    letters = {letter for letter in letters if letter < (len(options) or len(ascii_uppercase))}
    named = named_in(plain(body), options)
    # An explanation may mention other options, but it must not contradict the letter.
    said = letters if letters and (not named or letters & named) else letters | named
    return said.pop() if len(said) == 1 else None


def plain(text: str) -> str:
    return " ".join(in_digits(exact.read(text) or "").split())


def named_in(text: str, options: list[str]) -> set[int]:
    """Find options as whole words, longest first, so that "upper left" does not also count as "left"."""
    named = set()
    for option in sorted(filter(None, options), key=len, reverse=True):
        text, mentions = re.subn(rf"(?<!\w)(?<!\d\.){re.escape(option)}(?!\w|\.\d)", " ", text)
        if mentions:
            named.add(options.index(option))
    return named


METRIC = Metric(3, read, read_strictly=strict.option)
