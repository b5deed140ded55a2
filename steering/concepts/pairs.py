"""Concepts given as contrast pairs: two texts, replies, system prompts or images that differ in the idea alone."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from steering.datasets.images import LIKE_AN_IMAGE_COLUMN, pictures_in
from steering.datasets.pictures import Picture
from steering.datasets.rows import Row, read_rows
from steering.errors import InputError, SampleError
from steering.identity import key

Read = Literal["last", "mean"]
SIDES = ("positive", "negative")
SHARED = ("question", "system", "image")  # Each may also be given for one side, as in positive_image.
COLUMNS = [*SIDES, *SHARED, *(f"{side}_{name}" for side in SIDES for name in SHARED)]


@dataclass(frozen=True)
class Side:
    text: str
    question: str = ""
    system: str = ""
    pictures: tuple[Picture, ...] = ()

    @property
    def is_reply(self) -> bool:
        """Whether its text is a reply in the chat template, and not bare text."""
        return bool(self.question or self.system or self.pictures)

    @property
    def identity(self) -> tuple[object, ...]:
        return self.text, self.question, self.system, [picture.key for picture in self.pictures]


@dataclass(frozen=True)
class Pairs:
    pairs: tuple[tuple[Side, Side], ...]  # the positive side first
    read: Read

    @property
    def has_images(self) -> bool:
        return any(side.pictures for pair in self.pairs for side in pair)

    @cached_property
    def key(self) -> int:
        return key("pairs", sorted([side.identity for side in pair] for pair in self.pairs), self.read)


def read_pairs(path: Path, read: Read) -> Pairs:
    rows = read_rows(path, required=(), one_of=COLUMNS)
    _check_columns(rows)
    positives, negatives = (_sides(rows, side, path.parent) for side in SIDES)
    for row, positive, negative in zip(rows, positives, negatives, strict=True):
        if positive == negative:
            advice = "give 'positive' and 'negative', or a question, system or image for each, as in 'positive_image'"
            raise row.error(f"the two sides of this pair are the same; {advice}")
        if bool(positive.text) != bool(negative.text):
            raise row.error(f"no value for '{'negative' if positive.text else 'positive'}'")
        if not (positive.text or (positive.is_reply and negative.is_reply)):
            raise row.error("one side of this pair is empty")
    return Pairs(tuple(zip(positives, negatives, strict=True)), read)


def _check_columns(rows: list[Row]) -> None:
    """Under another header an image would be ignored, and the vector would be read without it."""
    for row in rows:
        for column in row.values.keys() - set(COLUMNS):
            unsided = column.removeprefix("positive_").removeprefix("negative_")
            if LIKE_AN_IMAGE_COLUMN.fullmatch(unsided):
                raise row.error(f"the column '{column}' is not read; name it image, positive_image or negative_image")


def _sides(rows: list[Row], side: str, folder: Path) -> list[Side]:
    own_rows = [_for_side(row, side) for row in rows]
    sides = []
    for row, pictures in zip(own_rows, pictures_in(own_rows, folder), strict=True):
        try:
            loaded = tuple(replace(picture, source=picture.read()) for picture in pictures)  # They go to a worker.
        except SampleError as error:
            raise InputError(f"{row.where}: {error}") from error
        sides.append(Side(row.text(side), row.text("question"), row.text("system"), loaded))
    return sides


def _for_side(row: Row, side: str) -> Row:
    own = {name: row.values[f"{side}_{name}"] for name in SHARED if f"{side}_{name}" in row.values}
    return replace(row, values=row.values | own)
