"""The report's figures, each drawn from one view. Colours are safe for colour-blind readers."""

import io
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import duckdb
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from warehouse.display import figure as number
from warehouse.report.rows import MISSING, Row, fetch, grouped, marks, stars_caption

OKABE_ITO = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
OF_WORD = dict(zip(["blue", "red", "green", "pink", "orange", "teal"], OKABE_ITO, strict=False))
OF_WORD |= {"yellow": "#CCBB22", "purple": "#AA3377"}
MARKERS = "osD^vP*"  # so that no line is told apart by colour alone
GAINS = matplotlib.colormaps["RdBu"].with_extremes(bad="#bbbbbb")
STYLE: Any = {
    "text.parse_math": False,  # A user's $ is a $.
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}
PANELS_ACROSS = 4


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    files: dict[str, bytes]  # by format
    width: int  # on a screen, in pixels


Drawn = Iterator[tuple[str, str, Figure]]  # name, caption, figure


def draw(connection: duckdb.DuckDBPyConnection, job: str, entries: Sequence[Row]) -> list[Picture]:
    def rows(view: str, order: str) -> list[Row]:
        return fetch(connection, f"FROM {view} job = ? ORDER BY {order}", job)

    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        kinds = [
            _heat_maps(
                rows(
                    "heat_map WHERE search = 'full' AND", "study, model, dataset, concept, method, params, target DESC"
                ),
                entries,
            ),
            _matrices(entries),
            _knockouts(rows("knockout WHERE", "ALL")),
            _doses(rows("probabilities WHERE", "study, model, dataset, layer, word, alpha")),
            _projections(rows("projections WHERE", "ALL")),
            _feature_counts(
                rows("sae_layers SEMI JOIN (FROM studies WHERE kind = 'features') USING (job, study) WHERE", "ALL")
            ),
        ]
        return [
            Picture(name, caption, _saved(figure), round(100 * figure.get_figwidth()))
            for kind in kinds
            for name, caption, figure in kind
        ]


def _saved(figure: Figure) -> dict[str, bytes]:
    files = {}
    for kind, metadata in [("png", {}), ("pdf", {"CreationDate": None})]:
        figure.savefig(buffer := io.BytesIO(), format=kind, dpi=150, metadata=metadata)
        figure.set_layout_engine("none")  # It is laid out now, and that takes as long as drawing.
        files[kind] = buffer.getvalue()
    return files


def _panels(
    titles: Sequence[str], width: float, height: float, across: int = PANELS_ACROSS, **shared: Any
) -> tuple[Figure, list[Any]]:
    columns, lines = min(len(titles), across), -(-len(titles) // across)
    figure = Figure((width * columns + 0.9, height * lines), layout="constrained")
    axes = list(figure.subplots(lines, columns, squeeze=False, **shared).flat)
    for spare in axes[len(titles) :]:
        spare.remove()
    for ax, title in zip(axes, titles, strict=False):
        ax.set_title(title)
    return figure, axes[: len(titles)]


def _line(
    ax: Any, index: int, label: str, points: Sequence[tuple[float, float | None]], colour: str | None = None
) -> None:
    x, y = np.array(points, float).T  # None leaves a gap.
    ax.plot(
        x,
        y,
        marker=MARKERS[index % len(MARKERS)],
        markersize=4,
        color=colour or OKABE_ITO[index % len(OKABE_ITO)],
        label=label,
    )


def _gain_panels(
    rows: Sequence[Row], down: str, across: str, cell: tuple[float, float]
) -> tuple[Figure, list[tuple[Any, Row, int, int]], float]:
    """A coloured matrix of gains for each target, on one scale about zero. Return each row's place, and that scale."""
    targets, ys, xs = grouped(rows, "target"), [*grouped(rows, down)], [*grouped(rows, across)]
    if down == "layer":
        ys, xs = sorted(ys), sorted(xs)
    size = max(2.2, cell[0] * len(xs) + 0.5), max(2.4, cell[1] * len(ys) + 1.3)
    figure, axes = _panels([f"{target or 'no'} tokens" for target in targets], *size, sharey=True)
    limit, places = max([abs(row.gain) for row in rows if row.gain] or [1]), []
    for ax, own in zip(axes, targets.values(), strict=True):
        gains = np.full((len(ys), len(xs)), np.nan)
        for row in own:
            y, x = ys.index(getattr(row, down)), xs.index(getattr(row, across))
            gains[y, x] = np.nan if row.gain is None else row.gain
            places.append((ax, row, x, y))
        image = ax.imshow(gains, cmap=GAINS, vmin=-limit, vmax=limit, aspect="auto", interpolation="none")
        ax.set_xticks(range(len(xs)), [x.replace("_", "\n") if isinstance(x, str) else f"{x:g}" for x in xs])
        ax.set_yticks(range(len(ys)), map(str, ys))
        ax.set_xlabel(across)
    axes[0].set_ylabel(down)
    figure.colorbar(image, ax=axes, label="gain (points)")
    return figure, places, limit


def _heat_maps(rows: Sequence[Row], entries: Sequence[Row]) -> Drawn:
    chosen = {(entry.study, entry.dataset, entry.cell_id) for entry in entries}
    for (study, model, dataset, concept, method, params), own in grouped(
        rows, "study", "model", "dataset", "concept", "method", "params"
    ).items():
        figure, places, _ = _gain_panels(own, "layer", "alpha", (0.38, 0.19))
        for ax, row, x, y in places:
            if (study, dataset, row.cell_id) in chosen:
                ax.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, linewidth=2, clip_on=False, zorder=3))
        about = f"{model} on {dataset}, {method} for {concept}{'' if params == '{}' else f' {params}'}"
        caption = f"{study}: train gain of {about}. The chosen cell is outlined, and grey is missing."
        yield f"{study}-{model}-{dataset}-{concept}-{method}", caption, figure


def _matrices(entries: Sequence[Row]) -> Drawn:
    for (study, model, variant), own in grouped(
        (e for e in entries if e.kind == "grid"), "study", "model", "variant"
    ).items():
        if len(grouped(own, "dataset", "concept")) > len(grouped(own, "dataset")):
            figure, places, limit = _gain_panels(own, "dataset", "concept", (0.9, 0.6))
            for ax, row, x, y in places:
                cell = "" if row.layer is None else f"\nL{row.layer}, \u03b1 {row.alpha:g}"
                text = MISSING if row.gain is None else number(row.gain, "+.1f") + marks(row) + cell
                ax.text(
                    x, y, text, ha="center", va="center", color="white" if abs(row.gain or 0) > 0.6 * limit else "black"
                )
            caption = f"{study}: test gain of {model} from each concept's {variant}, with the chosen layer and alpha."
            yield f"{study}-{model}-{variant}-matrix", f"{caption} {stars_caption(own)}", figure


def _knockouts(rows: Sequence[Row]) -> Drawn:
    for (study, model), own in grouped(rows, "study", "model").items():
        curves = grouped(own, "dataset")
        figure, axes = _panels([f"{model} on {dataset}" for dataset in curves], 4.2, 3)
        for ax, curve in zip(axes, curves.values(), strict=True):
            _line(ax, 0, "knocked out", [(row.layer, row.score) for row in curve])
            if curve[0].baseline is not None:
                ax.axhline(curve[0].baseline, color="grey", linestyle="--", label="baseline")
            if layers := [row.layer for row in curve if row.suggested]:
                ax.axvspan(layers[0], layers[-1], color=OKABE_ITO[4], alpha=0.2, linewidth=0, label="suggested layers")
            ax.set(xlabel="image hidden after layer", ylabel="train score")
            ax.xaxis.set_major_locator(MaxNLocator(integer=True))
            ax.legend()
        yield f"{study}-{model}", f"{study}: the score of {model} when later blocks cannot attend to the image.", figure


def _doses(rows: Sequence[Row]) -> Drawn:
    for (model, trial), own in grouped(rows, "model", "dataset").items():
        layers = grouped(own, "layer")
        at_rest = {row.word: [(0.0, row.probability)] for row in layers.pop(None, [])}
        if not layers:
            continue
        figure, axes = _panels([f"{own[0].sample}, layer {layer}" for layer in layers], 3.2, 2.8, sharey=True)
        for ax, some in zip(axes, layers.values(), strict=True):
            for index, (word, curve) in enumerate(grouped(some, "word").items()):
                points = sorted(at_rest.get(word, []) + [(row.alpha, row.probability) for row in curve])
                _line(ax, index, word, points, OF_WORD.get(word))
            ax.set(xlabel="alpha", ylim=(-0.03, 1.03))
        axes[0].set_ylabel("probability")
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
        yield (
            f"{trial}-{model}-doses",
            f"{trial}: the probability that the reply of {model} opens with each word.",
            figure,
        )


def _projections(rows: Sequence[Row]) -> Drawn:
    for (study, model), own in grouped(rows, "study", "model").items():
        layer = (layers := [*grouped(own, "layer")])[len(layers) // 2]
        concepts = grouped((row for row in own if row.layer == layer), "concept")
        figure, axes = _panels([f"{concept}, layer {layer}" for concept in concepts], 4.2, 3.8, 2)
        for ax, points in zip(axes, concepts.values(), strict=True):
            means = []
            for is_anchor, label, colour, marker in [
                (False, "control", "#999999", "."),
                (True, "anchor", OKABE_ITO[0], "^"),
            ]:
                x, y = zip(*((p.x, p.y) for p in points if p.is_anchor == is_anchor), strict=True)
                ax.scatter(x, y, s=22, color=colour, marker=marker, label=f"{label} tokens")
                means.append((fmean(x), fmean(y)))
            ax.annotate("", means[1], means[0], arrowprops={"arrowstyle": "-|>", "color": OKABE_ITO[1], "linewidth": 2})
            ax.set(xlabel="first component", ylabel="second component")
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
        yield (
            f"{study}-{model}",
            f"{study}: token states in the backbone of {model}. The arrow is the mean shift.",
            figure,
        )


def _feature_counts(rows: Sequence[Row]) -> Drawn:
    for study, own in grouped(rows, "study").items():
        models = grouped(own, "model")
        figure, axes = _panels([*models], 3.6, 2.9, sharey=True)
        for ax, some in zip(axes, models.values(), strict=True):
            for index, (concept, curve) in enumerate(grouped(some, "concept").items()):
                _line(ax, index, concept, [(row.layer, row.kept) for row in curve])
            ax.set_xlabel("layer")
            for axis in (ax.xaxis, ax.yaxis):
                axis.set_major_locator(MaxNLocator(integer=True))
        axes[0].set_ylabel("features kept")
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=min(4, 2 * len(models)))
        yield study, f"{study}: how many SAE features stand for each concept. A gap is a layer not yet judged.", figure
