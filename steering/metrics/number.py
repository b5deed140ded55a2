"""The `number` metric: the one number that a reply gives, in digits or in English words."""

import re
from decimal import Decimal

from steering.metrics import Metric, Rubric, strict
from steering.metrics.english import DOUBT, without_look_alikes
from steering.metrics.reply import is_broken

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
COMMA_DECIMAL = re.compile(r"(?<![\d,.])0,\d")  # No thousands mark follows a lone zero.
# Where a reply has several numbers, these forms single out the answer.
ANNOUNCED = [
    re.compile(rf"({NUMBER})(?: \w+)? in total"),
    re.compile(rf"(?:answer|total)(?: is| of)?[\s:*]*({NUMBER})(?!\s*(?:or\b|to\b|[-/]))"),
]
OPENING = re.compile(rf"\W*?({NUMBER})\**(?:\.\s|\s*\n)\s*[^\W\d](?!.*\n\d+\.\s)", re.DOTALL)  # but not a list
NOTHING = re.compile(r"\bnone\b|\bthere (?:are|is) no\b")
LABEL = re.compile(r"\b(?:step|image|figure|picture|photo|question) \d+")  # Its number counts nothing.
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
    if is_broken(text) or DOUBT.search(text):
        return None
    text = in_digits(without_look_alikes(text))
    text = LABEL.sub(" ", MINUS.sub("-", text))
    if INEXACT.search(text) or COMMA_DECIMAL.search(text):
        return None
    singled_out = [match[1] for match in (*(form.search(text) for form in ANNOUNCED), OPENING.match(text)) if match]
    found = singled_out[:1] or re.findall(NUMBER, text) + ["0" for _ in NOTHING.findall(text)]
    values = {Decimal(number.replace(",", "")) for number in found if number.strip("-")}
    return values.pop() if len(values) == 1 else None


def read_gold(text: str, choices: tuple[str, ...]) -> Decimal | None:
    """A gold answer is a number and nothing else, or a spreadsheet's "#DIV/0!" would count as 0."""
    text = MINUS.sub("-", in_digits(text)).removesuffix(".")
    is_number = GOLD.fullmatch(text) and not COMMA_DECIMAL.search(text) and re.search(r"\d", text)
    return Decimal(text.replace(",", "")) if is_number else None


def spell(said: Decimal | int, rubric: Rubric) -> str:
    """3.0 is 3."""
    digits = f"{Decimal(said):f}"
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


METRIC = Metric(2, read, read_gold, strict.count, spell=spell, is_numeric=True)
