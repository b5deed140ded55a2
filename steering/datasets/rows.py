"""Read a user's CSV, JSON or Parquet file into rows that remember where they came from."""

import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from steering.datasets.delimited import read_delimited
from steering.errors import InputError

SURROGATE = re.compile("[\ud800-\udfff]")

Record = tuple[str, Iterable[tuple[str, Any]]]  # where it is, and (column, value) pairs


@dataclass(frozen=True)
class Row:
    where: str  # file and line, for messages
    values: dict[str, Any]  # by lower-case column name; blanks are left out
    blanks: list[str] = field(default_factory=list)
    has_decimal_commas: bool = False  # Spreadsheets write semicolons where the decimal mark is a comma.

    def text(self, column: str) -> str:
        return self.as_text(column, self.values.get(column, ""))

    def as_text(self, column: str, value: Any) -> str:
        if isinstance(value, list | dict | bytes):
            raise self.error(f"'{column}' must be text or a number, not a {type(value).__name__}")
        text = as_text(value)
        if SURROGATE.search(text):
            raise self.error(f"'{column}' holds half of a character, as when an emoji is cut in two")
        # What looks the same must tokenise the same, whichever editor saved it.
        return unicodedata.normalize("NFC", text).replace("\xa0", " ")

    def error(self, message: str) -> InputError:
        return InputError(f"{self.where}: {message}")


def as_text(value: object) -> str:
    """Spell a value as its author would have typed it: 3.0 as 3, True as true."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).replace("\r\n", "\n").strip()


def is_blank(value: object) -> bool:
    is_nan = value != value
    return value is None or is_nan or (isinstance(value, str) and not value.strip())


def path_from(folder: Path, name: str) -> Path:
    return folder / os.path.expanduser(name)  # noqa: PTH111 (Path would raise on a file named ~0.png)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from error


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object."""
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: {error.msg}") from error
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected a JSON object")
    return document


def read_rows(path: Path, required: Sequence[str], advice: str = "", one_of: Sequence[str] = ()) -> list[Row]:
    """Return the rows that are not empty, each with a value in every required column. `advice` is for other names.

    Where no column is required, the header is known by naming any in `one_of`.
    """
    delimiter = None
    match path.suffix.lower():
        case ".csv" | ".tsv":
            delimiter, records = read_delimited(path, read_text(path), required, advice, one_of)
        case ".jsonl" | ".ndjson" | ".json":
            records = _json(path, required[:1] or one_of)
        case ".parquet":
            records = _parquet(path)
        case _:
            raise InputError(f"{path}: expected a .csv, .tsv, .json, .jsonl or .parquet file")
    rows = [make_row(where, pairs, has_decimal_commas=delimiter == ";") for where, pairs in records]
    rows = [row for row in rows if row.values]
    if not rows:
        raise InputError(f"{path}: the file has no rows")
    for row in rows:
        for column in required:
            if column not in row.values:
                may_be_misnamed = row is rows[0] and column not in row.blanks
                found = ", ".join(row.values)
                raise row.error(f"no value for '{column}'; this row has: {found}{advice if may_be_misnamed else ''}")
    return rows


def make_row(where: str, pairs: Iterable[tuple[str, Any]], has_decimal_commas: bool = False) -> Row:
    row = Row(where, {}, [], has_decimal_commas)
    for column, value in pairs:
        name = column.strip().lower()
        if is_blank(value):
            row.blanks.append(name)
        elif name and name in row.values:
            raise row.error(f"two columns are named '{name}'")
        else:
            row.values[name] = value
    return row


def _json(path: Path, known: Sequence[str]) -> Iterator[Record]:
    """Read objects one after another, or in an array, or in the one array that an outer object holds."""
    for line, value in _json_values(path):
        if isinstance(value, dict) and set(known).isdisjoint(map(str.lower, value)):
            lists = [each for each in value.values() if isinstance(each, list) and each and isinstance(each[0], dict)]
            value = lists[0] if len(lists) == 1 else value
        if isinstance(value, list):
            records = [(f"{path}, item {number}", record) for number, record in enumerate(value, 1)]
        else:
            records = [(f"{path}:{line}", value)]
        for where, record in records:
            if not isinstance(record, dict):
                raise InputError(f"{where}: expected a JSON object, with a key for each column")
            yield where, record.items()


def _json_values(path: Path) -> Iterator[tuple[int, Any]]:
    """Yield each top-level value with the line on which it starts."""
    text = read_text(path)
    decoder = json.JSONDecoder()
    not_space = re.compile(r"\S")
    line = 1
    start = end = 0
    while True:
        found = not_space.search(text, end)
        if not found:
            return
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            expected = "expected an array of objects, or one object a line"
            raise InputError(f"{path}:{error.lineno}: not valid JSON ({error.msg}); {expected}") from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}:{line}: the JSON is nested too deeply, or a number in it is too long") from error
        yield line, value


def _parquet(path: Path) -> Iterator[Record]:
    import pyarrow.parquet

    try:
        records = pyarrow.parquet.ParquetFile(path).read().to_pylist()
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    return ((f"{path}:{number}", record.items()) for number, record in enumerate(records, 1))
