"""Datasets: each source turns its settings into items."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from steering.errors import AccessError
from steering.pictures import Picture

SPLITS = ("train", "validation", "test")

Column = Literal["id", "image", "question", "answer", "answer_index", "choices", "split", "donor", "contrast"]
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


@dataclass
class NotFetched(Exception):
    """A hub dataset's items are not on this machine yet. This is what a plan can know of them."""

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
