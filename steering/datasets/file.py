"""The user's own questions, from a CSV, JSON Lines or Parquet file."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import takewhile
from pathlib import Path

from steering.datasets import SPLITS, Item, Settings
from steering.errors import InputError, unknown
from steering.identity import key
from steering.pictures import MOST_PIXELS, Picture
from steering.rows import Row, as_text, read_rows

COLUMNS = ("id", "image", "question", "answer", "choices", "split", "donor", "contrast")
IMAGE_FILE = re.compile(r"\.(png|jpe?g|webp|gif|bmp|tiff?)\b", re.IGNORECASE)
TEST_ONE_IN = 4
MISSING_IMAGES_SHOWN = 10


def read(settings: Settings) -> list[Item]:
    if settings.file is None:
        raise InputError("a dataset needs a 'file', or a 'source' that generates one")
    rows, folder = read_rows(settings.file, ("question", "answer")), settings.file.parent
    for column in ("id", "split"):
        if any(column in row.values for row in rows) and (bare := [r for r in rows if column not in r.values]):
            raise bare[0].error(f"no value for '{column}', though other rows have one")
    # Under another header the images would be ignored, and the model would answer blind.
    if not any("image" in row.values for row in rows):
        for column, value in rows[0].values.items():
            if column not in COLUMNS and (column == "images" or IMAGE_FILE.search(str(value))):
                raise rows[0].error(f"the column '{column}' names an image; call it 'image'")
    _check_images_exist(rows, folder)

    picture_of = cache(Picture.of)
    items: dict[str, Item] = {}
    for number, row in enumerate(rows, 1):
        pictures = _pictures(row, folder, picture_of)
        item = Item(
            id=row.text("id") or str(number),
            pictures=pictures,
            question=row.text("question"),
            answers=_answers(row),
            choices=_choices(row),
            split=_split(row, pictures, settings.seed),
            where=row.where,
            donors=tuple(takewhile(bool, map(row.text, ("donor", "contrast")))),
        )
        if (first := items.setdefault(item.id, item)) is not item:
            raise row.error(f"the id '{item.id}' is also at {first.where}")
    first_seen: dict[object, Item] = {}
    for item in items.values():
        if (twin := first_seen.setdefault((item.pictures, item.question, item.choices), item)).split != item.split:
            if "split" in rows[0].values:
                raise InputError(f"{item.where}: this {item.split} sample is also in {twin.split}, at {twin.where}")
            items[item.id] = replace(item, split=twin.split)  # Their ids hashed apart.
    return list(items.values())


def _answers(row: Row) -> tuple[str, ...]:
    answers = row.values["answer"]
    if not isinstance(answers, list):
        return (row.text("answer"),)
    if not (texts := [Row(row.where, {"answer": answer}).text("answer") for answer in answers if answer is not None]):
        raise row.error("the list of answers is empty")
    return tuple(texts)


def _image(row: Row, folder: Path) -> Path | bytes | None:
    value = row.values.get("image")
    if isinstance(value, dict):  # Parquet files from the hub hold {bytes, path}.
        value = value.get("bytes") or value.get("path")
    return value if value is None or isinstance(value, bytes) else folder / Path(as_text(value)).expanduser()


def _check_images_exist(rows: list[Row], folder: Path) -> None:
    missing = [
        f"{row.where}: there is no image {image!s:.300}"
        for row in rows
        if isinstance(image := _image(row, folder), Path) and not os.path.isfile(image)  # noqa: PTH113 (Path raises if too long)
    ]
    if len(missing) > MISSING_IMAGES_SHOWN:
        missing[MISSING_IMAGES_SHOWN:] = [f"and {len(missing) - MISSING_IMAGES_SHOWN} more"]
    if missing:
        raise InputError("\n".join(missing))


def _pictures(row: Row, folder: Path, picture_of: Callable[[Path | bytes], Picture]) -> tuple[Picture, ...]:
    if (image := _image(row, folder)) is None:
        return ()
    try:
        picture = picture_of(image)
    except OSError as error:
        raise row.error(f"cannot read {error.filename}: {error.strerror}") from error
    if picture.is_too_large:
        raise row.error(f"{getattr(image, 'name', 'the image')} has over {MOST_PIXELS // 10**6} million pixels")
    return (picture,)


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
    subject = pictures[0].digest if pictures else row.text("id") or row.text("question")
    return "train" if key("split", seed, subject) % TEST_ONE_IN else "test"
