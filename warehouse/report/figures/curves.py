"""Lines and points: knock-out, dose-response, projections and SAE feature counts."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from warehouse.report.figures.panels import Drawn, panels
from warehouse.report.rows import Row, grouped

OKABE_ITO = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
OF_WORD = dict(zip(["blue", "red", "green", "pink", "orange", "teal"], OKABE_ITO, strict=False))
OF_WORD |= {"yellow": "#CCBB22", "purple": "#AA3377"}
MARKERS = "osD^vP*"  # so that no line is told apart by colour alone


def line(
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


def knockouts(rows: Sequence[Row]) -> Drawn:
    for (study, model), own in grouped(rows, "study", "model").items():
        curves = grouped(own, "dataset")
        figure, axes = panels([f"{model} on {dataset}" for dataset in curves], 4.2, 3)
        for ax, curve in zip(axes, curves.values(), strict=True):
            line(ax, 0, "knocked out", [(row.layer, row.score) for row in curve])
            if curve[0].baseline is not None:
                ax.axhline(curve[0].baseline, color="grey", linestyle="--", label="baseline")
            layers = [row.layer for row in curve if row.suggested]
            if layers:
                ax.axvspan(layers[0], layers[-1], color=OKABE_ITO[4], alpha=0.2, linewidth=0, label="suggested layers")
            ax.set(xlabel="image hidden after layer", ylabel="train score")
            ax.xaxis.set_major_locator(MaxNLocator(integer=True))
            ax.legend()
        yield f"{study}-{model}", f"{study}: the score of {model} when later blocks cannot attend to the image.", figure


def doses(rows: Sequence[Row]) -> Drawn:
    for (model, trial), own in grouped(rows, "model", "dataset").items():
        layers = grouped(own, "layer")
        at_rest = {row.word: [(0.0, row.probability)] for row in layers.pop(None, [])}
        if not layers:
            continue
        figure, axes = panels([f"{own[0].sample}, layer {layer}" for layer in layers], 3.2, 2.8, sharey=True)
        for ax, some in zip(axes, layers.values(), strict=True):
            for index, (word, curve) in enumerate(grouped(some, "word").items()):
                points = sorted(at_rest.get(word, []) + [(row.alpha, row.probability) for row in curve])
                line(ax, index, word, points, OF_WORD.get(word))
            ax.set(xlabel="alpha", ylim=(-0.03, 1.03))
        axes[0].set_ylabel("probability")
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
        yield (
            f"{trial}-{model}-doses",
            f"{trial}: the probability that the reply of {model} opens with each word.",
            figure,
        )


def projections(rows: Sequence[Row]) -> Drawn:
    for (study, model), own in grouped(rows, "study", "model").items():
        layers = list(grouped(own, "layer"))
        layer = layers[len(layers) // 2]
        concepts = grouped((row for row in own if row.layer == layer), "concept")
        figure, axes = panels([f"{concept}, layer {layer}" for concept in concepts], 4.2, 3.8, 2)
        for ax, points in zip(axes, concepts.values(), strict=True):
            means = []
            for is_anchor, label, colour, marker in [
                (False, "control", "#999999", "."),
                (True, "anchor", OKABE_ITO[0], "^"),
            ]:
                x, y = zip(*((p.x, p.y) for p in points if p.is_anchor == is_anchor), strict=True)
                ax.scatter(x, y, s=22, color=colour, marker=marker, label=f"{label} tokens")
                means.append((fmean(x), fmean(y)))
            ax.annotate(
                "",
                means[1],
                means[0],
                arrowprops={"arrowstyle": "-|>", "color": OKABE_ITO[1], "linewidth": 2, "mutation_scale": 20},
            )
            ax.set(xlabel="first component", ylabel="second component")
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
        yield (
            f"{study}-{model}",
            f"{study}: token states in the backbone of {model}. The arrow is the mean shift.",
            figure,
        )


def feature_counts(rows: Sequence[Row]) -> Drawn:
    for study, own in grouped(rows, "study").items():
        models = grouped(own, "model")
        figure, axes = panels([*models], 3.6, 2.9, sharey=True)
        for ax, some in zip(axes, models.values(), strict=True):
            for index, (concept, curve) in enumerate(grouped(some, "concept").items()):
                line(ax, index, concept, [(row.layer, row.kept) for row in curve])
            ax.set_xlabel("layer")
            for axis in (ax.xaxis, ax.yaxis):
                axis.set_major_locator(MaxNLocator(integer=True))
        axes[0].set_ylabel("features kept")
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=min(4, 2 * len(models)))
        yield study, f"{study}: how many SAE features stand for each concept. A gap is a layer not yet judged.", figure
