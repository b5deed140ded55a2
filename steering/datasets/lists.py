"""Read a list that is written in one field, as JSON, Python or NumPy spell it."""

import ast
import json
import re

QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
ENTRY = re.compile(rf"{QUOTED}|[^\s,'\"\[\](){{}}]+", re.DOTALL)
NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
CONSTANTS = {"null": None, "None": None, "nan": None, "NaN": None, "true": "true", "false": "false"}
CONSTANTS |= {"True": "true", "False": "false"}


def parse_list(text: str) -> list[str | None] | None:
    """Return the entries, with numbers as they are spelled. Return None if the text is no flat list."""
    is_tuple = text.startswith(("('", '("')) and text.endswith(")") and "," in text
    if not is_tuple and not (text.startswith("[") and text.endswith("]")):
        return None
    inner = text[1:-1]
    if ENTRY.sub("", inner).strip(", \n"):  # NumPy puts only spaces between entries.
        return None
    try:
        return [_value(entry) for entry in ENTRY.findall(inner)]
    except (ValueError, SyntaxError):
        return None


def _value(entry: str) -> str | None:
    if entry in CONSTANTS:
        return CONSTANTS[entry]
    if NUMBER.fullmatch(entry):
        return re.sub(r"\.0$", "", entry)
    if not entry.startswith(("'", '"')):
        raise ValueError(entry)
    try:
        return str(json.loads(entry, strict=False))
    except ValueError:
        return str(ast.literal_eval(entry))
