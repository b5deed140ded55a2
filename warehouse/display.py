"""Tables of text, for a terminal or for Markdown. Users' and models' words never act as markup."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest

from rich import box
from rich.table import Table
from rich.text import Text

CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
GAIN = re.compile(r"\([-+]\d+\.\d\)")
NUMERIC = re.compile(r"[-+\u2264 ]*\d[-+\d,.e()% ]*(to [-+\d.]+)?[ *\u2020]*|(-|missing)? ?")


def plain(text: str) -> Text:
    """Spell out control characters, which a terminal would obey."""
    return Text(CONTROL.sub(lambda match: repr(match[0])[1:-1], text))


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    caption: str = ""
    groups: Sequence[str] = ()  # a heading above each column's; equal neighbours are joined
    rules: Collection[int] = ()  # the rows that start a section
    name: str = ""  # for its files

    @property
    def numeric(self) -> list[bool]:
        return [all(NUMERIC.fullmatch(row[n]) for row in self.rows) for n in range(len(self.header))]

    @property
    def spans(self) -> list[tuple[str, int]]:
        return [(group, len(list(columns))) for group, columns in groupby(self.groups)]

    def room_for_gain(self, row: int, column: int) -> str:
        """If a bare score stands among scores that have their gains, return the widest of those gains."""
        if not self.rows[row][column].replace(".", "").isdecimal():
            return ""
        return max((gain for other in self.rows for gain in GAIN.findall(other[column])), key=len, default="")

    @property
    def flat_header(self) -> list[str]:
        return [f"{group}: {name}" if group else name for name, group in zip_longest(self.header, self.groups)]

    def __rich_console__(self, *_: object) -> Iterator[Text | Table]:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for name, numeric, group in zip_longest(self.header, self.numeric, self.groups):
            heading = Text("\n").join(map(plain, [group, name] if self.groups else [name]))
            table.add_column(heading, justify="right" if numeric else "left", overflow="fold")
        for number, row in enumerate(self.rows, 1):
            table.add_row(*map(plain, row), end_section=number in self.rules)
        if self.title:
            yield Text.assemble(plain(self.title), style="bold")
        yield table
        if self.caption:
            yield Text.assemble(plain(self.caption), "\n", style="dim")

    def markdown(self) -> str:
        rule = ["--:" if numeric else "---" for numeric in self.numeric]
        lines = [map(escape, self.flat_header), rule, *(map(escape, row) for row in self.rows)]
        body = "".join(f"| {' | '.join(line)} |\n" for line in lines)
        return f"## {escape(self.title)}\n\n{body}" + (f"\n{escape(self.caption)}\n" if self.caption else "")


def escape(text: str) -> str:
    return MARKDOWN.sub(r"\\\g<0>", " ".join(plain(text).plain.split("\n")))


def figure(value: float | None, style: str = "", absent: str = "-") -> str:
    text = absent if value is None else format(value, style)
    return text.replace("-", "+") if text == "-0.0" else text


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"
