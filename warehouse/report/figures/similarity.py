"""The similarity study: accuracies, the Procrustes matrix, embeddings, their variance, and curves over examples."""

from collections.abc import Sequence

import numpy as np

from warehouse.report.figures.curves import MARKERS, OKABE_ITO, line
from warehouse.report.figures.panels import Drawn, panels
from warehouse.report.rows import Row, grouped


def accuracies(rows: Sequence[Row]) -> Drawn:
    for (study, model), own in grouped(rows, "study", "model").items():
        dimensions = grouped(own, "concept")
        variants = [*grouped(own, "variant")]
        figure, axes = panels([*dimensions], 3.8, 1.3 + 0.3 * len(variants), sharey=True)
        for ax, some in zip(axes, dimensions.values(), strict=True):
            places = np.array([variants.index(row.variant) for row in some])
            for shift, column, label, colour in [(-0.2, "score", "all", 0), (0.2, "conflict_score", "in conflict", 4)]:
                scores = np.array([getattr(row, column) for row in some], float)
                ax.barh(places + shift, scores, 0.4, color=OKABE_ITO[colour], label=label)
            ax.axvline(50, color="grey", linestyle="--", linewidth=1)
            ax.set(xlim=(0, 100), xlabel="percent right")
        axes[0].set_yticks(range(len(variants)), variants)
        axes[0].invert_yaxis()
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
        yield f"{study}-{model}-accuracy", f"{study}: the accuracy of {model}. The dashed line is chance.", figure


def procrustes(rows: Sequence[Row]) -> Drawn:
    for study, own in grouped((row for row in rows if row.is_main), "study").items():
        down = grouped(own, "condition")
        across = [*grouped(own, "other")]
        figure, [ax] = panels([""], 2.4 + 0.33 * len(across), 2.2 + 0.3 * len(down))
        image = ax.imshow(
            [[r.r2 for r in some] for some in down.values()], cmap="cividis", vmin=0, vmax=1, aspect="auto"
        )
        for y, some in enumerate(down.values()):
            for x, row in enumerate(some):
                colour = "black" if row.r2 > 0.55 else "white"
                ax.text(x, y, f"{row.r2:.2f}".lstrip("0"), ha="center", va="center", fontsize=7, color=colour)
        ax.set_xticks(range(len(across)), across, rotation=60, ha="right", rotation_mode="anchor")
        ax.set_yticks(range(len(down)), [*down])
        figure.colorbar(image, label="r\u00b2")
        yield f"{study}-procrustes", f"{study}: squared Procrustes correlations between the embeddings.", figure


def embeddings(rows: Sequence[Row]) -> Drawn:
    for (study, model), own in grouped((row for row in rows if row.is_main), "study", "model").items():
        conditions = grouped(own, "condition")
        largest = max(row.size_of_item for row in own)
        figure, axes = panels([name.removeprefix(f"{model} ") for name in conditions], 4, 3.8, 3)
        for ax, points in zip(axes, conditions.values(), strict=True):
            for index, (kind, some) in enumerate(grouped(points, "kind").items()):
                x, y, sizes = np.array([(p.x, p.y, p.size_of_item) for p in some]).T
                look = {"color": OKABE_ITO[index % len(OKABE_ITO)], "marker": MARKERS[index % len(MARKERS)]}
                ax.scatter(x, y, 8 + 150 * sizes / largest, alpha=0.55, linewidths=0, label=kind, **look)
            for p in points:
                ax.text(p.x, p.y, f" {p.item}", fontsize=5.5, va="center", in_layout=False)
            ax.set(xticks=[], yticks=[], xmargin=0.15)
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
        caption = (
            f"{study}: the first two dimensions of each embedding of {model}. A mark's area follows the item's size."
        )
        yield f"{study}-{model}-embeddings", caption, figure


def variances(fits: Sequence[Row]) -> Drawn:
    for (study, model), own in grouped((f for f in fits if f.variance and f.is_main), "study", "model").items():
        dimensions = grouped(own, "concept")
        methods = [*grouped(own, "method")]
        handles = {}
        figure, axes = panels([name or "no dimension" for name in dimensions], 3, 2.8, sharey=True)
        for ax, some in zip(axes, dimensions.values(), strict=True):
            for fit in some:
                line(ax, methods.index(fit.method), fit.method, list(enumerate(fit.variance, 1)))
                handles[fit.method] = ax.lines[-1]
            ax.set(xlabel="dimensions", xticks=range(1, len(some[0].variance) + 1), ylim=(0, 1.03))
        axes[0].set_ylabel("share of the variance")
        figure.legend(handles.values(), handles, loc="outside right center")
        yield f"{study}-{model}-variance", f"{study}: cumulative variance in the embeddings of {model}.", figure


def shots(rows: Sequence[Row], fits: Sequence[Row], alignments: Sequence[Row]) -> Drawn:
    r2 = {(row.study, row.condition, row.other): row.r2 for row in alignments}
    for (study, model), own in grouped(
        (r for r in rows if r.method in ("zero_shot", "in_context")), "study", "model"
    ).items():
        counts = sorted({row.shots or 0 for row in own})
        if len(counts) < 2:
            continue
        spaces = [space for space in ("true", "human") if any(row.other == f"{space} size" for row in alignments)]
        figure, axes = panels(["percent right", *(f"r\u00b2 with the {space} space" for space in spaces)], 3.2, 2.8)
        for index, (dimension, some) in enumerate(grouped(own, "concept").items()):
            line(axes[0], index, dimension, [(row.shots or 0, row.score) for row in some])
            fitted = [f for f in fits if (f.study, f.model, f.concept) == (study, model, dimension)]
            for ax, space in zip(axes[1:], spaces, strict=True):
                names = {f.shots or 0: f.condition for f in fitted if f.method in ("zero_shot", "in_context")}
                line(ax, index, dimension, [(n, r2.get((study, names.get(n), f"{space} {dimension}"))) for n in counts])
        for ax in axes:
            ax.set(xlabel="examples in the prompt", xticks=counts, ylim=(0, 100 if ax is axes[0] else 1))
        axes[0].legend()
        yield f"{study}-{model}-examples", f"{study}: {model} with more and more worked examples.", figure
