"""The images that rows name or hold."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from steering.datasets.lists import parse_list
from steering.datasets.pictures import Picture
from steering.datasets.rows import Row, as_text, path_from
from steering.errors import InputError

MISSING_SHOWN = 10
LIKE_AN_IMAGE_COLUMN = re.compile(r"(?:image|img|photo|picture|pic)s?[ _]?(?:path|file|filename|name|url|bytes|\d+)?")
IMAGE_FILE = re.compile(
    r"\.(?:a?png|jpe?g|jfif|jp2|jxl|webp|gif|bmp|tiff?|avif|hei[cf]|p[bgpn]m|tga|dcm)\b|^data:image/", re.I
)


def holds_an_image(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(holds_an_image, value))
    if isinstance(value, dict):
        return any(map(holds_an_image, value.values()))
    return isinstance(value, bytes) or bool(IMAGE_FILE.search(str(value)))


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
    picture_of = cache(Picture.checked)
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
    text = as_text(value)
    listed = parse_list(text)
    names = text.split("|") if listed is None else filter(None, listed)
    return [path_from(folder, name.strip()) for name in names]
