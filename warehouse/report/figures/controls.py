"""Each result's gain and its interval, beside what its controls gain."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from warehouse.report import verdicts
from warehouse.report.figures.panels import Drawn, wrapped
from warehouse.report.rows import Row, scores_caption

NAME = "verdicts"
MOST_ROWS = 24  # in one figure
HOLDS = "#0072b2"
DOUBTED = "#555555"
CONTROLS = [("bias_gain", "bias control", "D", "#d55e00"), ("control_gain", "random vectors", "X", "#e69f00")]


def gains_beside_controls(results: Sequence[Row]) -> Drawn:
    columns = verdicts.differing(results)
    tested = [entry for entry in results if entry.gain is not None]
    for start in range(0, len(tested), MOST_ROWS):
        some = tested[start : start + MOST_ROWS]
        labels = [wrapped(verdicts.name(entry, columns), 34) for entry in some]
        caption = f"Each gain with its 95% interval, beside the gains of its controls. {scores_caption(some)}"
        yield NAME, caption, _figure(some, labels)


def _figure(results: Sequence[Row], labels: Sequence[str]) -> Figure:
    lines = max(label.count("\n") + 1 for label in labels)
    figure = Figure((6.6, 1.0 + len(results) * max(0.4, 0.17 * lines)), layout="constrained")
    ax = figure.subplots()
    ax.axvline(0, color="#bbbbbb", linewidth=1)
    for row, entry in enumerate(results):
        colour = HOLDS if entry.verdict == "holds" else DOUBTED
        if entry.ci_low is not None:
            ax.hlines(row, entry.ci_low, entry.ci_high, color=colour, linewidth=2)
        ax.plot(entry.gain, row, "o", color=colour, label=None if row else "steered")
        ax.annotate(entry.verdict or "", (1.02, row), xycoords=("axes fraction", "data"), va="center", color=colour)
    for column, label, marker, colour in CONTROLS:
        gains = {row + 0.22: getattr(entry, column) for row, entry in enumerate(results)}
        known = {place: gain for place, gain in gains.items() if gain is not None}
        if known:
            ax.plot(list(known.values()), list(known), marker, color=colour, label=label)
    ax.set_yticks(range(len(results)), labels)
    ax.set_ylim(len(results) - 0.4, -0.5)
    ax.set_xlabel("gain over the baseline (points)")
    figure.legend(loc="outside upper center", ncols=3)
    return figure
