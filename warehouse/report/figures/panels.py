"""A figure as a row of panels."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.figure import Figure

PANELS_ACROSS = 4
CHARACTERS_AN_INCH = 13

Drawn = Iterator[tuple[str, str, Figure]]  # name, caption, figure


def wrapped(label: str, width: int) -> str:
    return textwrap.fill(label.replace("_", " "), width)


def panels(
    titles: Sequence[str], width: float, height: float, across: int = PANELS_ACROSS, **shared: Any
) -> tuple[Figure, list[Any]]:
    columns = min(len(titles), across)
    lines = -(-len(titles) // across)
    figure = Figure((width * columns + 0.9, height * lines), layout="constrained")
    axes = list(figure.subplots(lines, columns, squeeze=False, **shared).flat)
    for spare in axes[len(titles) :]:
        spare.remove()
    for ax, title in zip(axes, titles, strict=False):
        ax.set_title(wrapped(title, round(width * CHARACTERS_AN_INCH)))
    return figure, axes[: len(titles)]
