"""`parse: strict`: the narrow letter and number rules by which Gan et al. scored their tables."""

import re
from string import ascii_lowercase

LETTER = re.compile(r"\(([a-z])\)|([a-z])\Z")
TRUTH = {"true": "yes", "false": "no"}


def _cleaned(text: str) -> str:
    return text.lower().strip().removeprefix("answer:").strip().removesuffix(".").strip()


def _place(text: str) -> int | None:
    match = LETTER.match(text)
    return ascii_lowercase.index(match[1] or match[2]) if match else None


def option(text: str, choices: tuple[str, ...]) -> int | None:
    """Read "(b) ...", a lone letter, or exactly one choice's text."""
    text = _cleaned(text)
    options = [_cleaned(choice) for choice in choices]
    place = _place(text)
    if place is None:
        return next((options.index(said) for said in (text, TRUTH.get(text)) if said and said in options), None)
    if place < len(choices):
        return choices.index(choices[place])  # Equal options are one, as they are for the gold answer.
    return None if choices else place


def count(text: str, choices: tuple[str, ...]) -> int | None:
    """Read the first run of digits, or else a letter as its place in the alphabet."""
    digits = re.search(r"[0-9]{1,99}", text)
    if digits:
        return int(digits[0])
    place = _place(_cleaned(text))
    return None if place is None else place + 1
