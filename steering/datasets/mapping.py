"""Turn rows into items, by our column names or by the job's mapping of them."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import get_args

from steering.datasets import SPLITS, Column, Columns, Item
from steering.datasets.images import pictures_in
from steering.errors import InputError, unknown
from steering.identity import key
from steering.pictures import Picture
from steering.rows import Row, as_text

LISTS = ("image", "answer", "choices")  # Several columns may feed each of these.
IMAGE_COLUMN = re.compile(r"images?[ _]?(\d{0,3})")
IMAGE_FILE = re.compile(r"\.(png|jpe?g|webp|gif|bmp|tiff?)\b", re.IGNORECASE)
TEST_ONE_IN = 4


def sources(names: Iterable[str], mapping: Columns, origin: str, blanks: Collection[str] = ()) -> dict[str, list[str]]:
    """Return the columns that feed each of ours: those that the job maps, or else the one of the same name."""
    present = dict.fromkeys(name.strip().lower() for name in names)
    numbered = sorted(filter(None, map(IMAGE_COLUMN.fullmatch, present)), key=lambda match: int(match[1] or 0))
    found = {ours: [ours] * (ours in present) for ours in get_args(Column)}
    found |= {"image": [match[0] for match in numbered], "answer_index": []}
    for ours, theirs in mapping.items():
        found[ours] = [name.strip().lower() for name in theirs]
        if len(theirs) > 1 and ours not in LISTS:
            raise InputError(f"only one column can be the {ours}")
        if stray := next((name for name in found[ours] if name not in present and name not in blanks), None):
            raise InputError(f"{origin}: {unknown('column', stray, present)}")
    if lacking := "question" if not found["question"] else not (found["answer"] or found["answer_index"]) and "answer":
        raise InputError(f"{origin} has no column '{lacking}': map one under 'columns', from {', '.join(present)}")
    return found


def items(given: Sequence[Row], folder: Path, mapping: Columns, seed: int) -> list[Item]:
    found = sources((name for row in given for name in row.values), mapping, given[0].where, given[0].blanks)
    # Under another header the images would be ignored, and the model would answer blind.
    for column, value in given[0].values.items() if not found["image"] and "image" not in mapping else ():
        if not any(column in used for used in found.values()) and IMAGE_FILE.search(str(value)):
            raise given[0].error(f"the column '{column}' names an image; call it 'image'")
    rows = [_mapped(row, found) for row in given]
    for column in ("id", "split", "question", "answer_index" if found["answer_index"] else "answer"):
        if found[column] and (bare := [row for row in rows if column not in row.values]):
            raise bare[0].error(f"no value for '{column}', though other rows have one")

    by_id: dict[str, Item] = {}
    first_seen: dict[object, Item] = {}
    for number, (row, pictures) in enumerate(zip(rows, pictures_in(rows, folder), strict=True), 1):
        item = Item(
            id=_whole(row.text("id")) or str(number),
            pictures=pictures,
            question=row.text("question"),
            answers=_answers(row),
            choices=_choices(row),
            split=_split(row, pictures, seed),
            where=row.where,
            donors=tuple(takewhile(bool, map(row.text, ("donor", "contrast")))),
        )
        if item.id in by_id:
            raise row.error(f"the id '{item.id}' is also at {by_id[item.id].where}")
        twin = first_seen.setdefault((pictures, item.question, item.choices), item)
        if twin.split != item.split and found["split"]:
            raise row.error(f"this {item.split} sample is also in {twin.split}, at {twin.where}")
        by_id[item.id] = replace(item, split=twin.split)  # Their ids may hash apart.
    return list(by_id.values())


def _mapped(row: Row, found: dict[str, list[str]]) -> Row:
    filled = [name in row.values for name in found["choices"]]
    if filled != sorted(filled, reverse=True):  # The later ones would move up, and the answer with them.
        raise row.error(f"the choice '{found['choices'][filled.index(False)]}' is blank, but a later one is not")
    held = {ours: [row.values[name] for name in theirs if name in row.values] for ours, theirs in found.items()}
    return Row(row.where, {ours: each if len(found[ours]) > 1 else each[0] for ours, each in held.items() if each})


def _whole(text: str) -> str:
    """pandas and spreadsheets write 3 as 3.0."""
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", text)


def _answers(row: Row) -> tuple[str, ...]:
    if index := _whole(row.text("answer_index")):
        if not index.isdecimal() or int(index) >= len(choices := _choices(row)):
            raise row.error(f"'answer_index' counts the choices from 0, and there is none at {index}")
        return (choices[int(index)],)
    answers = row.values["answer"]
    if not isinstance(answers, list):
        return (text if (text := row.text("answer")) in _choices(row) else _whole(text),)
    if not (texts := [Row(row.where, {"answer": answer}).text("answer") for answer in answers if answer is not None]):
        raise row.error("the list of answers is empty")
    return tuple(texts)


def _choices(row: Row) -> tuple[str, ...]:
    choices = row.values.get("choices", [])
    if not isinstance(choices, list):
        text = row.text("choices")
        try:
            choices = json.loads(text) if text.startswith("[") else text.split("|")
        except json.JSONDecodeError as error:
            raise row.error('write choices as left|right or as ["left", "right"]') from error
    if len(choices) == 1:
        raise row.error('there is only one choice; write them as left|right or as ["left", "right"]')
    return tuple(map(as_text, choices))


def _split(row: Row, pictures: tuple[Picture, ...], seed: int) -> str:
    if split := row.text("split").lower():
        if split not in SPLITS:
            raise row.error(unknown("split", split, SPLITS))
        return split
    # By content, so that added rows never move old ones, and all questions about one image stay together.
    subject = pictures[0].digest if pictures else _whole(row.text("id")) or row.text("question")
    return "train" if key("split", seed, subject) % TEST_ONE_IN else "test"
