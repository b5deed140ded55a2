"""Datasets: each source turns its settings into items."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from steering.datasets.pictures import Picture
from steering.errors import AccessError

SPLITS = ("train", "validation", "test")
TEST_SHARE = 0.25
PLACEHOLDER = "<image>"  # in a question, where an image goes

Column = Literal[
    "id",
    "image",
    "question",
    "answer",
    "answer_index",
    "choices",
    "split",
    "group",
    "donor",
    "contrast",
    "system",
    "prefill",
]
Columns = dict[Column, list[str]]  # ours -> theirs


@dataclass(frozen=True)
class Settings:
    file: Path | None = None
    size: int = 200  # of a generated set, or of a draw from the hub
    seed: int = 0
    repo: str | None = None  # where a benchmark is, if not at its usual place: a hub id, or a folder
    revision: str | None = None
    folder: Path = Path()  # to which `repo` is relative
    limit: int | None = None  # No more items of each split will be used.
    fetch: bool = True  # whether to download items
    columns: Columns = field(default_factory=dict)
    files: str = "*"  # which of a hub dataset's
    test_share: float = TEST_SHARE  # of the rows, where they are split by hash
    needs_answers: bool = True
    kept: tuple[str, ...] = ()  # other columns of a hub dataset that are wanted


@dataclass
class NotFetched(Exception):
    """A dataset's items are not downloaded or drawn yet. This is what a plan can know of them."""

    sizes: dict[str, int]  # by split
    nbytes: int | None
    refusal: AccessError | None = None
    has_images: bool = True


@dataclass(frozen=True)
class Item:
    id: str
    pictures: tuple[Picture, ...]
    question: str
    answers: tuple[str, ...]  # one, unless the metric takes several references
    choices: tuple[str, ...]
    split: str
    where: str  # for messages
    donors: tuple[str, ...] = ()
    group: str | None = None
    answer_index: int | None = None  # if the answer was given as a place among the choices
    has_decimal_commas: bool = False  # whether a comma in its answers, if they are numbers, is the decimal mark
    ignored_choices: str | None = None  # a column that is not read, though its name suggests options
    system: str = ""
    prefill: str = ""
    columns: tuple[tuple[str, str], ...] = ()  # the row's others, as text
