"""`parse: strict`: the narrow letter and number rules by which Gan et al. scored their tables."""

import re
from string import ascii_lowercase

LETTER = re.compile(r"\(([a-z])\)|([a-z])\Z")
TRUTH = {"true": "yes", "false": "no"}


def _cleaned(text: str) -> str:
    return text.lower().strip().removeprefix("answer:").strip().removesuffix(".").strip()


def _place(text: str) -> int | None:
    return ascii_lowercase.index(match[1] or match[2]) if (match := LETTER.match(text)) else None


def option(text: str, choices: tuple[str, ...]) -> int | None:
    """Read "(b) ...", a lone letter, or exactly one choice's text."""
    text, options = _cleaned(text), [_cleaned(choice) for choice in choices]
    if (place := _place(text)) is not None:
        return place if place < (len(options) or len(ascii_lowercase)) else None
    return next((options.index(said) for said in (text, TRUTH.get(text)) if said and said in options), None)


def count(text: str, choices: tuple[str, ...]) -> int | None:
    """Read the first run of digits, or else a letter as its place in the alphabet."""
    if digits := re.search(r"[0-9]{1,99}", text):
        return int(digits[0])
    return None if (place := _place(_cleaned(text))) is None else place + 1
