"""Turn rows into items, by our column names or by the job's mapping of them."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from string import ascii_uppercase
from typing import Any, get_args

from steering.datasets import SPLITS, TEST_SHARE, Column, Columns, Item, Settings
from steering.datasets.images import LIKE_AN_IMAGE_COLUMN, holds_an_image, pictures_in
from steering.datasets.lists import parse_list
from steering.datasets.pictures import Picture
from steering.datasets.rows import Row, as_text, is_blank
from steering.errors import InputError, unknown
from steering.identity import key

LISTS = ("image", "answer", "choices")  # Several columns may feed each of these.
IMAGE_COLUMN = re.compile(r"images?[ _]?(\d{0,3})")
LIKE_A_CHOICES_COLUMN = re.compile(r"(?:answer_)?(?:options?|choices?|candidates|endings)[ _]?(?:[a-e]|\d)?|[ab]")
SPLIT_NAMES = {name: name for name in SPLITS} | {"training": "train", "testing": "test"}
SPLIT_NAMES |= dict.fromkeys(["val", "valid", "dev"], "validation")
SPLIT_STEPS = 1 << 20
CHOICES_ADVICE = 'write them as left|right or as ["left", "right"]'

Sources = dict[str, list[str]]  # our column -> the columns that feed it


def sources(
    names: Iterable[str], mapping: Columns, origin: str, needs_answers: bool, blanks: Collection[str] = ()
) -> Sources:
    """Return the columns that feed each of ours: those that the job maps, or else the one of the same name."""
    present = dict.fromkeys(name.strip().lower() for name in names)
    found = {ours: [ours] if ours in present else [] for ours in get_args(Column)}
    numbered = filter(None, map(IMAGE_COLUMN.fullmatch, present))
    found["image"] = [match[0] for match in sorted(numbered, key=lambda match: int(match[1] or 0))]
    found["answer_index"] = []
    for ours, theirs in mapping.items():
        found[ours] = [name.strip().lower() for name in theirs]
        if len(theirs) > 1 and ours not in LISTS:
            raise InputError(f"only one column can be the {ours}")
        for name in found[ours]:
            if name not in present and name not in blanks:
                raise InputError(f"{origin}: {unknown('column', name, present)}")
    required = {"question": found["question"]}
    if needs_answers:
        required["answer"] = found["answer"] + found["answer_index"]
    for name, columns in required.items():
        if not columns:
            raise InputError(f"{origin} has no column '{name}': map one under 'columns', from {', '.join(present)}")
    return found


def items(given: Sequence[Row], folder: Path, settings: Settings) -> list[Item]:
    mapping = settings.columns
    names = dict.fromkeys(name for row in given for name in row.values)
    found = sources(names, mapping, given[0].where, settings.needs_answers, given[0].blanks)
    unused = [name for name in names if not any(name in columns for columns in found.values())]
    if not found["image"] and "image" not in mapping:
        _refuse_ignored_images(given, unused)
    ignored_choices = None if "choices" in mapping else next(filter(LIKE_A_CHOICES_COLUMN.fullmatch, unused), None)
    rows = [_mapped(row, found) for row in given]
    _check_filled(rows, found, settings.needs_answers)
    if found["split"] and settings.test_share != TEST_SHARE:
        raise given[0].error("the rows name their own split; remove 'test_share', or set 'columns: {split: []}'")

    by_id: dict[str, Item] = {}
    first_seen: dict[object, Item] = {}
    for number, (row, pictures) in enumerate(zip(rows, pictures_in(rows, folder), strict=True), 1):
        choices = _choices(row)
        index = _answer_index(row, choices)
        answers = _answers(row, choices) if index is None else (choices[index],)
        if settings.needs_answers and not answers:
            raise row.error("the list of answers is empty")
        item = Item(
            id=_whole(row.text("id")) or str(number),
            pictures=pictures,
            question=row.text("question"),
            answers=answers,
            answer_index=index,
            choices=choices,
            split=_split(row, pictures, settings),
            where=row.where,
            donors=tuple(takewhile(bool, map(row.text, ("donor", "contrast")))),
            group=_whole(row.text("group")) or None,
            has_decimal_commas=row.has_decimal_commas and any("," in answer for answer in answers),
            ignored_choices=ignored_choices,
            system=row.text("system"),
            prefill=row.text("prefill"),
            columns=_as_texts(given[number - 1], unused),
        )
        if item.id in by_id:
            raise row.error(f"the id '{item.id}' is also at {by_id[item.id].where}")
        wording = "".join(item.question.casefold().split())
        twin = first_seen.setdefault((pictures, wording, choices, item.system, item.prefill), item)
        if twin.split != item.split and found["split"]:
            raise row.error(f"this {item.split} sample is also in {twin.split}, at {twin.where}")
        by_id[item.id] = replace(item, split=twin.split)  # Their ids may hash apart.
    return list(by_id.values())


def _refuse_ignored_images(rows: Sequence[Row], unused: Sequence[str]) -> None:
    """Under another header the images would be ignored, and the model would answer blind."""
    for row in rows:
        for column in filter(row.values.__contains__, unused):
            if LIKE_AN_IMAGE_COLUMN.fullmatch(column) or holds_an_image(row.values[column]):
                advice = f"add 'columns: {{image: {column}}}' to the dataset, or 'image: []' if it does not"
                raise row.error(f"the column '{column}' names an image, it seems; {advice}")


def _check_filled(rows: Sequence[Row], found: Sources, needs_answers: bool) -> None:
    needed = ["id", "split", "group", "question"]
    if needs_answers:
        needed.append("answer_index" if found["answer_index"] else "answer")
    for column in filter(found.get, needed):
        for row in rows:
            if column not in row.values:
                raise row.error(f"no value for '{column}', though other rows have one")


def _mapped(row: Row, found: Sources) -> Row:
    """Return the row under our column names."""
    filled = [name in row.values for name in found["choices"]]
    if filled != sorted(filled, reverse=True):  # The later ones would move up, and the answer with them.
        raise row.error(f"the choice '{found['choices'][filled.index(False)]}' is blank, but a later one is not")
    values = {}
    for ours, theirs in found.items():
        held = [row.values[name] for name in theirs if name in row.values]
        if held:
            values[ours] = held if len(theirs) > 1 else held[0]
    return replace(row, values=values)


def _as_texts(row: Row, names: Sequence[str]) -> tuple[tuple[str, str], ...]:
    """A list or an object becomes JSON, and bytes are left out."""
    texts = {}
    for name in sorted(row.values.keys() & set(names)):
        value = row.values[name]
        if isinstance(value, list | dict):
            value = json.dumps(value, ensure_ascii=False, default=_as_json)
        if not isinstance(value, bytes):
            texts[name] = _whole(row.as_text(name, as_text(value).encode(errors="replace").decode()))
    return tuple(texts.items())


def _as_json(value: object) -> str | None:
    return None if isinstance(value, bytes) else str(value)


def _whole(text: str) -> str:
    """pandas and spreadsheets write 3 as 3.0."""
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", text)


def _answers(row: Row, choices: tuple[str, ...]) -> tuple[str, ...]:
    answers = row.values.get("answer", [])
    if not isinstance(answers, list):
        text = row.text("answer")
        if text in choices:
            return (text,)
        answers = _listed_answers(row, text)
        if answers is None:
            return (_whole(text),)
    return tuple(row.as_text("answer", answer) for answer in answers if answer is not None)


def _listed_answers(row: Row, text: str) -> list[str | None] | None:
    """Return the answers that a field lists, as pandas writes them, or None if it is one answer."""
    listed = parse_list(text)
    has_quotes = "'" in text or '"' in text
    if text.startswith(("[{", "['", '["')) and text.endswith("]") and listed is None:
        raise row.error('the answer looks like a list, but not of plain texts; write it as ["tea", "a tea"]')
    if listed and not has_quotes:
        raise row.error(f'{text} may be one answer or a list of them; write ["{text}"], or put each in quotes')
    return listed


def _answer_index(row: Row, choices: tuple[str, ...]) -> int | None:
    index = _whole(row.text("answer_index"))
    if not index:
        return None
    if not index.isdecimal() or int(index) >= len(choices):
        raise row.error(f"'answer_index' counts the choices from 0, and there is none at {index}")
    return int(index)


def _choices(row: Row) -> tuple[str, ...]:
    given: Any = row.values.get("choices", [])
    if not isinstance(given, list):
        text = row.text("choices")
        given = parse_list(text)
        if given is None and text.startswith("[") and "|" not in text:
            raise row.error(f"the choices cannot be read; {CHOICES_ADVICE}")
        given = given or text.split("|")
    choices = list(given)
    while choices and is_blank(choices[-1]):  # Tables pad the rows that have fewer.
        choices.pop()
    for letter, choice in zip(ascii_uppercase, choices, strict=False):
        if is_blank(choice):
            raise row.error(f"choice {letter} is blank or null, but a later one is not")
    if len(choices) == 1:
        raise row.error(f"there is only one choice; {CHOICES_ADVICE}")
    if any(isinstance(choice, list | dict) for choice in choices):
        raise row.error(f"each choice must be a text or a number; {CHOICES_ADVICE}")
    return tuple(map(as_text, choices))


def _split(row: Row, pictures: tuple[Picture, ...], settings: Settings) -> str:
    named = row.text("split").lower()
    if named and named not in SPLIT_NAMES:
        raise row.error(unknown("split", named, SPLITS))
    if named:
        return SPLIT_NAMES[named]
    # By content, so that added rows never move old ones, and all questions about one image stay together.
    subject = pictures[0].digest if pictures else _whole(row.text("id")) or row.text("question")
    rest, quarter = divmod(key("split", settings.seed, subject), 4)
    place = (quarter + rest % SPLIT_STEPS / SPLIT_STEPS) / 4  # from 0 to 1
    return "test" if place < settings.test_share else "train"
