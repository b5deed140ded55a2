"""Datasets: each source turns its settings into items."""

from dataclasses import dataclass
from pathlib import Path

from steering.pictures import Picture

SPLITS = ("train", "test")


@dataclass(frozen=True)
class Settings:
    file: Path | None = None
    size: int = 200  # of a generated set
    seed: int = 0


@dataclass(frozen=True)
class Item:
    id: str
    pictures: tuple[Picture, ...]
    question: str
    answer: str
    choices: tuple[str, ...]
    split: str
    where: str  # for messages
