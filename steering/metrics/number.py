"""The `number` metric: the one number that a reply gives, in digits or in English words."""

import re
from decimal import Decimal

from steering.metrics import Metric, strict

SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen""".split()  # noqa: SIM905
TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
VALUES = {word: n for n, word in enumerate(SMALL)} | {word: 20 + 10 * n for n, word in enumerate(TENS)}
SCALES = {"dozen": 12, "hundred": 100}

_UNDER_100 = rf"(?:(?:{'|'.join(TENS)})(?:[- ](?:{'|'.join(SMALL[1:10])}))?|{'|'.join(SMALL)})\b"
_UNDER_1000 = rf"(?:(?:(?:{_UNDER_100}|a) )?(?:hundred\b(?: (?:and )?{_UNDER_100})?|dozen\b)|{_UNDER_100})"
WORDS = re.compile(rf"\b(?:(?:{_UNDER_1000}|a) thousand\b(?: (?:and )?{_UNDER_1000})?|{_UNDER_1000})")
NUMBER = r"(?<![\w.])-?(?:\d{1,3}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d+)?(?!\w|\.\d)"
GOLD = re.compile(r"[-+]?(?:\d{1,3}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d+)?(?:e[-+]?\d{1,3})?")
# Where a reply has several numbers, these forms single out the answer.
ANNOUNCED = [
    re.compile(rf"({NUMBER})(?: \w+)? in total"),
    re.compile(rf"(?:answer|total)(?: is| of)?[\s:*]*({NUMBER})(?!\s*(?:or\b|to\b|[-/]))"),
]
OPENING = re.compile(rf"\W*?({NUMBER})\**(?:\.\s|\s*\n)\s*[^\W\d](?!.*\n\d+\.\s)", re.DOTALL)  # but not a list
NOTHING = re.compile(r"\bnone\b|\bthere (?:are|is) no\b(?! way)")
PRONOUN = re.compile(
    r"\b(?:no|each|every|which|(?:this|that|the)(?: (?!are|is|be|has|shows)\w+)?) one\b(?![- ]hundred)"
)
MINUS = re.compile(r"\u2212|\b(?:minus|negative) (?=\d)")
INEXACT = re.compile(r"(?:\b(?:not|than|least|most|over|under|half)|n't) (?:a )?-?\d|\d (?:[mb]illion|and a half)")


def in_digits(text: str) -> str:
    """Lower-case `text`, and rewrite its number words as digits."""
    return WORDS.sub(lambda match: str(_value(match[0])), text.casefold())


def _value(words: str) -> int:
    if "thousand" in words:
        thousands, _, rest = words.partition("thousand")
        return 1000 * (_value(thousands) or 1) + _value(rest)
    value = 0
    for word in re.split("[- ]", words):
        value = (value or 1) * SCALES[word] if word in SCALES else value + VALUES.get(word, 0)
    return value


def read(text: str, choices: tuple[str, ...] = ()) -> Decimal | None:
    text = MINUS.sub("-", in_digits(PRONOUN.sub("it", text.casefold())))
    if INEXACT.search(text):
        return None
    if singled_out := next(filter(None, [*(form.search(text) for form in ANNOUNCED), OPENING.match(text)]), None):
        found = [singled_out[1]]
    else:
        found = re.findall(NUMBER, text) + ["0" for _ in NOTHING.findall(text)]
    values = {Decimal(number.replace(",", "")) for number in found if number.strip("-")}
    return values.pop() if len(values) == 1 else None


def read_gold(text: str, choices: tuple[str, ...]) -> Decimal | None:
    """A gold answer is a number and nothing else, or a spreadsheet's "#DIV/0!" would count as 0."""
    text = MINUS.sub("-", in_digits(text)).removesuffix(".")
    return Decimal(text.replace(",", "")) if GOLD.fullmatch(text) else None


METRIC = Metric(1, read, read_gold, strict.count)
