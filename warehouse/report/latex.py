"""Tables as booktabs LaTeX, which needs the packages booktabs and graphicx."""

import re
import unicodedata
from collections.abc import Sequence

from warehouse.display import NUMERIC, Grid

MOST_ROWS = 32
SPECIAL = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*-`',"},  # Bare, these make ligatures or follow a row's end.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "\u2020": r"\dag{}",
    "\u00d7": r"$\times$",
    "\u2026": r"\dots{}",
    "\u2264": r"$\leq$",
}
# What pdfLaTeX can set, besides ASCII: accented Latin letters, dashes and quotes.
SETTABLE = re.compile(r"[ -~\u00c0-\u00ff\u0141\u0142\u0152\u0153\u2013\u2014\u2018\u2019\u201c\u201d]")
DOCUMENT = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage{lmodern}
\usepackage[landscape,margin=15mm]{geometry}
\usepackage{booktabs,graphicx}
\begin{document}
\section*{%s}
%s
\end{document}
"""


def escape(text: str) -> str:
    def one(character: str) -> str:
        is_accented = "\u0100" <= character <= "\u017f" and unicodedata.decomposition(character)[:1] == "0"
        if character in SPECIAL or SETTABLE.match(character) or is_accented:
            return SPECIAL.get(character, character)
        return f"\\textless{{}}U+{ord(character):04X}\\textgreater{{}}"

    return re.sub(r"(?<=\w)\{([-,'])\}(?=[\w ])", r"\1", "".join(map(one, " ".join(text.split()))))


def _name(text: str) -> str:
    """A name such as mean_shift is for job files, and a paper would have words."""
    return escape(text.replace("_", " ") if text.isidentifier() else text)


def _cell(text: str) -> str:
    if not NUMERIC.fullmatch(text) or text == "-":
        return _name(text)
    number = text.rstrip("*\u2020 ")
    stars = text[len(number) :].strip().replace("\u2020", r"\dagger")
    return escape(number).replace("{-}", "$-$") + (f"\\rlap{{$^{{{stars}}}$}}" if stars else "")


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def table(grid: Grid, label: str) -> str:
    """A table too long for a page is cut into several."""
    parts = -(-len(grid.rows) // MOST_ROWS)
    size = -(-len(grid.rows) // parts)
    return "\\clearpage\n".join(
        _part(grid, range(len(grid.rows))[n * size : (n + 1) * size], label) for n in range(parts)
    )


def _part(grid: Grid, rows: range, label: str) -> str:
    head = [r"\toprule"]
    column = 1
    underlines = ""
    for group, span in grid.spans:
        underlines += f"\\cmidrule(lr){{{column}-{column + span - 1}}}" if group else ""
        column += span
    if grid.groups:
        head += [_line([_across(_name(group), span) for group, span in grid.spans]), underlines]
    head += [_line(list(map(_name, grid.header))), r"\midrule"]
    body = [("\\midrule\n" if n in grid.rules and n != rows[0] else "") + _line(_aligned(grid, n)) for n in rows]
    columns = "".join("r" if numeric else "l" for numeric in grid.numeric)
    caption = escape(f"{grid.title}, continued." if rows[0] else f"{grid.title}. {grid.caption}")
    start = [r"\begin{table}[htbp]", r"\centering\small", f"\\caption{{{caption}}}", r"\smallskip"]
    if not rows[0]:
        start.append(f"\\label{{tab:{label}}}")
    fitted = [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%", rf"\begin{{tabular}}{{{columns}}}"]
    return "\n".join([*start, *fitted, *head, *body, r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""])


def _aligned(grid: Grid, row: int) -> list[str]:
    """A score that has no gain in brackets leaves room for one, so that it stands above the other scores."""
    cells = []
    for column, text in enumerate(grid.rows[row]):
        gain = grid.room_for_gain(row, column)
        cells.append(_cell(text) + (f"\\hphantom{{~{_cell(gain)}}}" if gain else ""))
    return cells


def _across(text: str, columns: int) -> str:
    return f"\\multicolumn{{{columns}}}{{c}}{{{text}}}"


def document(title: str, sentences: Sequence[str], tables: Sequence[str], figures: Sequence[tuple[str, str]]) -> str:
    """Gather files of tables, and of figures with their captions. LaTeX holds back only so many floats."""
    picture = r"\includegraphics[width=\linewidth,height=0.8\textheight,keepaspectratio]"
    parts = [f"\\input{{{file}}}" for file in tables]
    parts += [
        f"\\begin{{figure}}[htbp]\\centering{picture}{{{file}}}\\caption{{{escape(text)}}}\\end{{figure}}"
        for file, text in figures
    ]
    for last_on_a_page in range(7, len(parts), 8):
        parts[last_on_a_page] += "\n\\clearpage"
    return DOCUMENT % (escape(title), "\n".join([*(f"{escape(sentence)}\\par" for sentence in sentences), *parts]))
