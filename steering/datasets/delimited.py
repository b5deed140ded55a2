"""Split a CSV or TSV file into records."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from steering.errors import InputError

HEADER_SEARCH_ROWS = 20
TWO_READINGS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3} ?%?")
QUOTING_ADVICE = 'put quotes round any text that holds a quote or the delimiter, and write its own quotes as ""'

Lines = list[tuple[int, list[str]]]  # each record's first line, counted from 0 under the header, and its fields


class _BadQuotes(Exception):
    def __init__(self, line: int, problem: str) -> None:
        self.line = line
        self.problem = problem


def read_delimited(
    path: Path, text: str, required: Sequence[str], advice: str, one_of: Sequence[str]
) -> tuple[str, Iterator[tuple[str, Iterable[tuple[str, str]]]]]:
    """Return the delimiter and the records.

    The header is the first row that names the required columns. That settles the delimiter, and skips any title.
    """
    for skipped, line in enumerate(text.split("\n", HEADER_SEARCH_ROWS)[:-1] or [text]):
        for delimiter in ",;\t|":
            header = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
            names = {name.strip().lower() for name in header}
            if names.issuperset(required) and (required or names.intersection(one_of)):
                body = text.split("\n", skipped + 1)[-1]
                return delimiter, _records(path, header, delimiter, body, first_line=skipped + 2)
    raise InputError(f"{path}:1: expected a header with the columns {', '.join(required or one_of[:2])}{advice}")


def _records(
    path: Path, header: list[str], delimiter: str, body: str, first_line: int
) -> Iterator[tuple[str, Iterable[tuple[str, str]]]]:
    try:
        lines = _tab_separated(body, len(header)) if delimiter == "\t" else _quoted(body, delimiter)
    except _BadQuotes as error:
        raise InputError(f"{path}:{first_line + error.line}: {error.problem}; {QUOTING_ADVICE}") from None
    for line, fields in lines:
        where = f"{path}:{first_line + line}"
        if any(extra.strip() for extra in fields[len(header) :]):
            raise InputError(f"{where}: more fields than the header has; {QUOTING_ADVICE}")
        for field in fields if delimiter == ";" else ():
            if TWO_READINGS.fullmatch(field.strip()):
                raise InputError(f"{where}: {field} may hold a thousands mark or a decimal one; write it plainly")
        if fields != header:
            yield where, zip(header, fields, strict=False)


def _quoted(body: str, delimiter: str) -> Lines:
    reader = csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True, strict=True)
    lines = []
    line = 0
    try:
        for fields in reader:
            lines.append((line, fields))
            line = reader.line_num
    except csv.Error as error:
        raise _BadQuotes(line, str(error)) from error
    return lines


def _tab_separated(body: str, columns: int) -> Lines:
    """Spreadsheets quote the fields of a TSV file. Other programs do not, and a quote is then part of the text."""
    unquoted = [(line, text.split("\t")) for line, text in enumerate(body.split("\n"))]
    is_a_table = all(len(fields) == columns for _, fields in unquoted if "".join(fields).strip())
    try:
        quoted = _quoted(body, "\t")
    except _BadQuotes:
        if is_a_table:
            return unquoted
        raise
    with_tabs = [(line, field) for line, fields in quoted for field in fields if "\t" in field]
    if with_tabs and is_a_table:
        return unquoted
    for line, field in with_tabs:
        if "\n" in field:
            raise _BadQuotes(line, "a quote opens here and closes rows later, so those may be one row or several")
    return quoted
