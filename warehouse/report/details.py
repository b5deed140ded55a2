"""Each result in full: the cell that was chosen, its statistics, and reasons to doubt it."""

from collections.abc import Callable, Iterator, Sequence

from warehouse.display import Grid, figure
from warehouse.report.rows import Row, grouped, in_words, marks, scores_caption, stars_caption

SETTINGS_SHOWN = 36  # characters
CHECKS = (
    "train: the gain on the split that chose the cell. overfit: that gain minus the test gain. format: the part of the "
    "gain that comes from replies which were unparsed before. bias: the gain of the unsteered model with a constant "
    "offset on each answer. random: the mean gain of random vectors under the same search. Each p is the job's test of "
    "the cell against that control. tried: how many cells have ever seen this test split."
)
REPLIES = (
    "Percentages of the test replies, with the baseline's in brackets. top answer: those that give the most frequent "
    "answer. unparsed: those that could not be read. looping: those that repeat themselves. cut: those that ran into "
    "max_new_tokens. side effect: the KL divergence from the unsteered model on neutral prompts, in nats a token."
)
Columns = dict[str, Callable[[Row], str]]


def settings(entry: Row, longest: int = SETTINGS_SHOWN) -> str:
    text = "" if entry.method in ("random", "in_context") else in_words(entry.params)
    return text if len(text) <= longest else text[: longest - 1] + "\u2026"


def interval(entry: Row) -> str:
    return "-" if entry.ci_low is None else f"{signed('ci_low')(entry)} to {signed('ci_high')(entry)}"


def _beside_baseline(column: str) -> Callable[[Row], str]:
    def shown(entry: Row) -> str:
        own = getattr(entry, column)
        return "" if own is None else f"{own:.0f} ({figure(getattr(entry, f'baseline_{column}'), '.0f')})"

    return shown


def signed(column: str, absent: str = "-") -> Callable[[Row], str]:
    return lambda entry: figure(getattr(entry, column), "+.1f", absent)


NAMES: Columns = {
    "model": lambda e: e.model,
    "dataset": lambda e: e.dataset,
    "concept": lambda e: e.concept,
    "method": lambda e: e.variant,
    "target": lambda e: e.target or "",
}
CHOSEN: Columns = {
    "layer": lambda e: figure(e.layer, absent=""),
    "alpha": lambda e: figure(e.alpha, "g", absent=""),
    "gain": lambda e: signed("gain")(e) + marks(e),
    "95% interval": interval,
    "p": lambda e: figure(e.p_value, ".2g"),
    "exact p": lambda e: figure(e.p_exact, ".2g") if e.test == "bootstrap" else "",
    "Holm p": lambda e: figure(e.p_holm, ".2g"),
    "settings": settings,
}
DOUBTS: Columns = {
    "gain": signed("gain"),
    "train": signed("tuning_gain"),
    "overfit": signed("drop"),
    "format": signed("format_gain"),
    "bias": signed("bias_gain", absent=""),
    "p beyond bias": lambda e: figure(e.p_beyond_bias, ".2g", absent=""),
    "random": signed("control_gain", absent=""),
    "p beyond random": lambda e: figure(e.p_beyond_random, ".2g", absent=""),
    "tried": lambda e: figure(e.cells_tried),
    "verdict": lambda e: e.verdict or "",
    "not checked": lambda e: e.unchecked or "",
}
HABITS: Columns = {
    "top answer": _beside_baseline("top_share"),
    "unparsed": _beside_baseline("unparsed_rate"),
    "recall": _beside_baseline("recall"),
    "looping": lambda e: figure(e.looping_rate, ".0f", absent=""),
    "cut": lambda e: figure(e.cut_rate, ".0f", absent=""),
    "side effect": lambda e: figure(e.side_effect, ".3f", absent=""),
}


def tables(entries: Sequence[Row]) -> Iterator[Grid]:
    for study, own in grouped(entries, "study").items():
        # What all rows share goes into the title.
        shared = [column for column in ("model", "dataset", "concept") if len(grouped(own, column)) == 1]
        words = {"model": " {}", "dataset": " on {}", "concept": " for {}"}
        subject = "".join(words[column].format(getattr(own[0], column)) for column in shared)
        names = {name: column for name, column in NAMES.items() if name not in shared}
        if len(grouped(own, "dataset", "concept")) == len(grouped(own, "dataset")):  # Each dataset has its own.
            names.pop("concept", None)
        for kind, title, columns, legend in [
            ("cells", "chosen cells", CHOSEN, stars_caption(own)),
            ("checks", "checks", DOUBTS, CHECKS),
            ("replies", "replies", HABITS, REPLIES),
        ]:
            caption = f"{scores_caption(own)} {legend}"
            yield table(own, names | columns, f"{study}:{subject}, {title}", caption, f"{study}-{kind}")


def table(entries: Sequence[Row], columns: Columns, title: str, caption: str, name: str) -> Grid:
    texts = {heading: list(map(column, entries)) for heading, column in columns.items()}
    filled = {heading: column for heading, column in texts.items() if any(column)}
    places = [(entry.model, entry.dataset) for entry in entries]
    rules = [number for number in range(1, len(places)) if places[number] != places[number - 1]]
    rows = list(zip(*filled.values(), strict=True))
    return Grid(
        [*filled], rows, title.replace(":,", ":"), caption, rules=rules if len(rules) < len(rows) / 2 else (), name=name
    )
