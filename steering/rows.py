"""Read a user's CSV, JSON Lines or Parquet file into rows that remember where they came from."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from steering.errors import InputError

HEADER_SEARCH_ROWS = 20
TWO_READINGS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
SURROGATE = re.compile("[\ud800-\udfff]")

Record = tuple[int, Iterable[tuple[str, Any]]]  # line number, and (column, value) pairs


@dataclass(frozen=True)
class Row:
    where: str  # file and line, for messages
    values: dict[str, Any]  # by lower-case column name; blanks are left out
    blanks: list[str] = field(default_factory=list)

    def text(self, column: str) -> str:
        value = self.values.get(column, "")
        if isinstance(value, list | dict | bytes):
            raise self.error(f"'{column}' must be text or a number, not a {type(value).__name__}")
        if SURROGATE.search(text := as_text(value)):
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


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from error


def read_rows(path: Path, required: Sequence[str], advice: str = "") -> list[Row]:
    """Return the rows that are not empty, each with a value in every required column. `advice` is for other names."""
    match path.suffix.lower():
        case ".csv" | ".tsv":
            records = _delimited(path, required, advice)
        case ".jsonl" | ".ndjson":
            records = _json_lines(path)
        case ".parquet":
            records = _parquet(path)
        case _:
            raise InputError(f"{path}: expected a .csv, .tsv, .jsonl or .parquet file")
    rows = [row for line, pairs in records if (row := make_row(f"{path}:{line}", pairs)).values]
    if not rows:
        raise InputError(f"{path}: the file has no rows")
    for row in rows:
        if missing := [column for column in required if column not in row.values]:
            advice *= row is rows[0] and missing[0] not in row.blanks
            raise row.error(f"no value for '{missing[0]}'; this row has: {', '.join(row.values)}{advice}")
    return rows


def make_row(where: str, pairs: Iterable[tuple[str, Any]]) -> Row:
    row = Row(where, {})
    for column, value in pairs:
        name = column.strip().lower()
        if value is None or value != value or (isinstance(value, str) and not value.strip()):
            row.blanks.append(name)
        elif name and name in row.values:
            raise row.error(f"two columns are named '{name}'")
        else:
            row.values[name] = value
    return row


def _delimited(path: Path, required: Sequence[str], advice: str) -> Iterator[Record]:
    text = read_text(path)
    # The header is the first row that names the required columns. That settles the delimiter, and skips any title.
    for skipped, line in enumerate(text.split("\n", HEADER_SEARCH_ROWS)[:-1] or [text]):
        for delimiter in ",;\t|":
            header = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
            if {name.strip().lower() for name in header}.issuperset(required):
                return _under_header(path, header, delimiter, text.split("\n", skipped + 1)[-1], skipped + 2)
    raise InputError(f"{path}:1: expected a header with the columns {', '.join(required)}{advice}")


def _under_header(path: Path, header: list[str], delimiter: str, text: str, first_line: int) -> Iterator[Record]:
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True), first_line
    try:
        for fields in reader:
            if any(extra.strip() for extra in fields[len(header) :]):
                raise csv.Error("more fields than the header has")
            # Spreadsheets write semicolons where the decimal mark is a comma.
            if delimiter == ";" and (unclear := next(filter(TWO_READINGS.fullmatch, fields), None)):
                raise InputError(
                    f"{path}:{line}: {unclear} may hold a thousands mark or a decimal one; write it plainly"
                )
            if fields != header:
                yield line, zip(header, fields, strict=False)
            line = first_line + reader.line_num
    except csv.Error as error:
        advice = 'put quotes round any text that holds a quote or the delimiter, and write its own quotes as ""'
        raise InputError(f"{path}:{line}: {error}; {advice}") from error


def _json_lines(path: Path) -> Iterator[Record]:
    for line, text in enumerate(read_text(path).split("\n"), 1):
        try:
            record = json.loads(text.strip() or "{}")
        except json.JSONDecodeError as error:
            raise InputError(f"{path}:{line}: not valid JSON ({error.msg}); expected one object a line") from error
        if not isinstance(record, dict):
            raise InputError(f"{path}:{line}: expected one JSON object a line")
        yield line, record.items()


def _parquet(path: Path) -> Iterator[Record]:
    import pyarrow.parquet

    try:
        records = pyarrow.parquet.ParquetFile(path).read().to_pylist()
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    return ((number, record.items()) for number, record in enumerate(records, 1))
