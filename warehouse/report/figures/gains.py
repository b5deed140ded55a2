"""Gains as coloured matrices: layers by alphas, and datasets by concepts."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.path import Path
from matplotlib.textpath import TextPath
from matplotlib.transforms import IdentityTransform

from warehouse.display import figure as number
from warehouse.report.figures.panels import Drawn, panels, wrapped
from warehouse.report.rows import MISSING, Row, grouped, in_words, marks, stars_caption

GAINS = matplotlib.colormaps["RdBu"].with_extremes(bad="#bbbbbb")
MOST_NUMBERS = 1000  # More would be too small to read.
NUMBER_SIZE = 7  # in points
TOKENS = {"both": "text and image tokens", None: "prompting"}


def _gain_panels(
    rows: Sequence[Row], down: str, across: str, cell: tuple[float, float]
) -> tuple[Figure, list[tuple[Any, Row, int, int]], float]:
    """A coloured matrix of gains for each target, on one scale about zero. Return each row's place, and that scale."""
    targets = grouped(rows, "target")
    ys = [*grouped(rows, down)]
    xs = [*grouped(rows, across)]
    if down == "layer":
        ys = sorted(ys)
        xs = sorted(xs)
    size = max(2.2, cell[0] * len(xs) + 0.5), max(2.4, cell[1] * len(ys) + 1.3)
    figure, axes = panels([TOKENS.get(target, f"{target} tokens") for target in targets], *size, sharey=True)
    limit = max([abs(row.gain) for row in rows if row.gain] or [1])
    places = []
    for ax, own in zip(axes, targets.values(), strict=True):
        gains = np.full((len(ys), len(xs)), np.nan)
        for row in own:
            y = ys.index(getattr(row, down))
            x = xs.index(getattr(row, across))
            gains[y, x] = np.nan if row.gain is None else row.gain
            places.append((ax, row, x, y))
        image = ax.imshow(gains, cmap=GAINS, vmin=-limit, vmax=limit, aspect="auto", interpolation="none")
        ax.set_xticks(range(len(xs)), [wrapped(x, 10) if isinstance(x, str) else f"{x:g}" for x in xs])
        ax.set_yticks(range(len(ys)), [wrapped(str(y), 24) for y in ys])
        ax.set_xlabel(across)
    axes[0].set_ylabel(down)
    figure.colorbar(image, ax=axes, label="gain (points)")
    return figure, places, limit


def _text_colour(gain: float, limit: float) -> str:
    """Large gains have dark backgrounds."""
    return "white" if abs(gain) > 0.6 * limit else "black"


@cache
def _outline(text: str) -> Path:
    """Return the text's outline in points, centred on the origin."""
    path = TextPath((0, 0), text, size=NUMBER_SIZE)
    centre = (path.vertices.min(0) + path.vertices.max(0)) / 2
    return Path(path.vertices - centre, path.codes)


def _write_gains(ax: Any, gains: dict[tuple[int, int], float], limit: float) -> None:
    """Write each gain at its place. Hundreds of numbers are drawn far sooner as outlines than as text."""
    numbers = PathCollection(
        [_outline(number(gain, "+.0f" if limit >= 10 else "+.1f")) for gain in gains.values()],
        sizes=[1],
        offsets=list(gains),
        offset_transform=ax.transData,
        transform=IdentityTransform(),
        facecolors=[_text_colour(gain, limit) for gain in gains.values()],
        linewidths=0,
        in_layout=False,
    )
    ax.add_collection(numbers, autolim=False)


def heat_maps(rows: Sequence[Row], entries: Sequence[Row]) -> Drawn:
    chosen = {(entry.study, entry.dataset, entry.cell_id) for entry in entries}
    for (study, model, dataset, concept, method, params), own in grouped(
        rows, "study", "model", "dataset", "concept", "method", "params"
    ).items():
        figure, places, limit = _gain_panels(own, "layer", "alpha", (0.42, 0.21))
        written: dict[Any, dict[tuple[int, int], float]] = defaultdict(dict)  # by panel
        for ax, row, x, y in places:
            if row.gain is not None and len(own) <= MOST_NUMBERS:
                written[ax][x, y] = row.gain
            if (study, dataset, row.cell_id) in chosen:
                ax.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, linewidth=2, clip_on=False, zorder=3))
        for ax, gains in written.items():
            _write_gains(ax, gains, limit)
        about = f"{model} on {dataset}, {method} for {concept}"
        if in_words(params):
            about += f" ({in_words(params)})"
        caption = f"{study}: train gain of {about}. The chosen cell is outlined, and grey is missing."
        yield f"{study}-{model}-{dataset}-{concept}-{method}", caption, figure


def matrices(entries: Sequence[Row]) -> Drawn:
    for (study, model, variant), own in grouped(
        (e for e in entries if e.kind == "grid"), "study", "model", "variant"
    ).items():
        if len(grouped(own, "dataset", "concept")) > len(grouped(own, "dataset")):
            figure, places, limit = _gain_panels(own, "dataset", "concept", (0.9, 0.6))
            for ax, row, x, y in places:
                cell = "" if row.layer is None else f"\nL{row.layer}, \u03b1 {row.alpha:g}"
                text = MISSING if row.gain is None else number(row.gain, "+.1f") + marks(row) + cell
                colour = _text_colour(row.gain or 0, limit)
                ax.text(x, y, text, ha="center", va="center", color=colour, in_layout=False)
            caption = f"{study}: test gain of {model} from each concept's {variant}, with the chosen layer and alpha."
            yield f"{study}-{model}-{variant}-matrix", f"{caption} {stars_caption(own)}", figure
