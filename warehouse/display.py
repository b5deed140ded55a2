"""Tables of text, for a terminal or for Markdown. Users' and models' words never act as markup."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rich import box
from rich.table import Table
from rich.text import Text

CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
NUMERIC = re.compile(r"[-+\u2264 ]*[\d,.]+(e[-+]\d+)?[ *]*|-? ?")


def plain(text: str) -> Text:
    """Spell out control characters, which a terminal would obey."""
    return Text(CONTROL.sub(lambda match: repr(match[0])[1:-1], text))


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""

    def _numeric(self) -> list[bool]:
        return [all(NUMERIC.fullmatch(row[n]) for row in self.rows) for n in range(len(self.header))]

    def __rich_console__(self, *_: object) -> list[Text | Table]:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for name, numeric in zip(self.header, self._numeric(), strict=True):
            table.add_column(plain(name), justify="right" if numeric else "left", overflow="fold")
        for row in self.rows:
            table.add_row(*map(plain, row))
        return [Text.assemble(plain(self.title), style="bold"), table] if self.title else [table]

    def markdown(self) -> str:
        rule = ["--:" if numeric else "---" for numeric in self._numeric()]
        lines = [map(escape, self.header), rule, *(map(escape, row) for row in self.rows)]
        return f"## {escape(self.title)}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def escape(text: str) -> str:
    return MARKDOWN.sub(r"\\\g<0>", " ".join(text.split("\n")))


def figure(value: float | None, style: str = "", absent: str = "-") -> str:
    return absent if value is None else format(value, style)
