"""The images that rows name or hold."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from steering.errors import InputError
from steering.pictures import MOST_PIXELS, Picture
from steering.rows import Row, as_text

MISSING_SHOWN = 10


def pictures_in(rows: Sequence[Row], folder: Path) -> list[tuple[Picture, ...]]:
    named = [(row, _sources(row.values.get("image"), folder)) for row in rows]
    missing = [
        f"{row.where}: there is no image {source!s:.300}"
        for row, sources in named
        for source in sources
        if isinstance(source, Path) and not os.path.isfile(source)  # noqa: PTH113 (Path raises if too long)
    ]
    if len(missing) > MISSING_SHOWN:
        missing[MISSING_SHOWN:] = [f"and {len(missing) - MISSING_SHOWN} more"]
    if missing:
        raise InputError("\n".join(missing))
    picture_of = cache(_picture)
    pictures = []
    for row, sources in named:
        try:
            pictures.append(tuple(map(picture_of, sources)))
        except InputError as error:
            raise row.error(str(error)) from error
    return pictures


def _sources(value: Any, folder: Path) -> list[Path | bytes]:
    if isinstance(value, list):
        return [source for each in value for source in _sources(each, folder)]
    if isinstance(value, dict):  # Parquet files from the hub hold {bytes, path}.
        return _sources(value.get("bytes") or value.get("path"), folder)
    if value is None or isinstance(value, bytes):
        return [value] if value else []
    return [folder / Path(name.strip()).expanduser() for name in as_text(value).split("|")]


def _picture(source: Path | bytes) -> Picture:
    try:
        picture = Picture.of(source)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
    if picture.is_too_large:
        raise InputError(f"{getattr(source, 'name', 'the image')} has over {MOST_PIXELS // 10**6} million pixels")
    return picture
