"""What a reader sees first: one table of a job's results, and a plain sentence for each."""

from collections import Counter
from collections.abc import Sequence

from warehouse.display import Grid, figure
from warehouse.report.details import NAMES, Columns, interval, signed, table
from warehouse.report.rows import MISSING, Row, grouped, marks, scores_caption, stars_caption

VERDICTS = ("holds", "not specific", "bias", "format", "no evidence")
MOST_LISTED = 40  # results. More are only counted, except in the page.
ONE_ANSWER = 90  # percent of the replies
MANY_REPLIES = 10  # percent
TOKENS = {
    "both": "text and image tokens",
    "last": "the last token",
    "reply": "the reply",
    "all": "all tokens",
    None: "",
}
METHODS = {"prompt": "prompting", "lora": "LoRA"}
CONTROLS = {"bias": "the bias control", "random": "random vectors"}
OVERVIEW: Columns = {
    "layer": lambda e: figure(e.layer, absent=""),
    "alpha": lambda e: figure(e.alpha, "g", absent=""),
    "baseline": lambda e: figure(e.baseline, ".1f"),
    "score": lambda e: figure(e.score, ".1f"),
    "gain": lambda e: signed("gain")(e) + marks(e),
    "95% interval": interval,
    "verdict": lambda e: e.verdict or MISSING,
}


def main_results(entries: Sequence[Row]) -> list[Row]:
    """Random vectors are only controls, unless the job has nothing else. The similarity study has its own tables."""
    results = [entry for entry in entries if entry.kind != "similarity"]
    return [entry for entry in results if entry.method != "random"] or results


def differing(results: Sequence[Row]) -> list[str]:
    """Return the fewest of the naming columns that tell the results apart, besides their targets."""
    kept: list[str] = []
    for column in ("study", "model", "dataset", "concept", "variant"):
        if len(grouped(results, "job", *kept, column)) > len(grouped(results, "job", *kept)):
            kept.append(column)
    return kept


def overview(results: Sequence[Row]) -> Grid:
    columns = differing(results)
    names: Columns = {"study": lambda e: e.study} | NAMES
    shown = ["method" if column == "variant" else column for column in columns] + ["target"]
    first = results[0]
    shared = [
        f"{word}{getattr(first, c)}" for word, c in [("", "model"), ("on ", "dataset")] if len(grouped(results, c)) == 1
    ]
    title = f"{first.job}: {' '.join(shared) or 'results'}"
    caption = f"{scores_caption(results)} {stars_caption(results)}"
    return table(results, {name: names[name] for name in shown} | OVERVIEW, title, caption, "overview")


def counts(results: Sequence[Row]) -> Grid:
    rows = []
    for study, own in grouped(results, "study").items():
        found = Counter(entry.verdict for entry in own)
        rows.append([study, *(str(found[verdict]) for verdict in (*VERDICTS, None))])
    caption = "The report has each result, with a sentence on what its controls say."
    return Grid(["study", *VERDICTS, MISSING], rows, f"{results[0].job}: results by verdict", caption, name="verdicts")


def name(entry: Row, columns: Sequence[str]) -> str:
    """Say which result this is. `columns` are those in which the job's results differ."""
    parts = [getattr(entry, column) for column in columns if column != "variant"]
    if "variant" in columns or not entry.target:
        parts.append(METHODS.get(entry.variant, entry.variant))
    parts.append(TOKENS.get(entry.target, f"{entry.target} tokens"))
    parts.append("" if entry.layer is None else f"layer {entry.layer}")
    text = ", ".join(filter(None, parts))
    return text if columns else text[0].upper() + text[1:]


def finding(entry: Row) -> str:
    """Say what a result gained, and whether to believe it."""
    if entry.gain is None:
        return f"missing. {entry.reason.rstrip('.')}." if entry.reason else "missing."
    return " ".join([f"{figure(entry.gain, '+.1f')} points{_judgment(entry)}.", *_remarks(entry)])


def _judgment(entry: Row) -> str:
    bias_gain = figure(entry.bias_gain, "+.1f")
    with_bias = f'making the unsteered model say "{entry.bias_answer}" more often gives {bias_gain}'
    match entry.verdict:
        case "no evidence" if entry.gain <= 0:
            return ", so it does not help"
        case "no evidence":
            luck = f", which could be luck (p = {entry.p_holm:.2f})"
            return f"{luck}, and {with_bias}" if entry.bias_answer and (entry.bias_gain or 0) >= entry.gain else luck
        case "format":
            return f", but {entry.format_gain:+.1f} of them come from replies that could not be read before"
        case "bias" if entry.bias_answer:
            return f", but {with_bias}" + ("" if entry.bias_gain >= entry.gain else ", and the rest could be luck")
        case "bias":
            return f", but shifting the unsteered model's answers gives {bias_gain}"
        case "not specific":
            return f", but it does not clearly beat every random vector; they give {entry.control_gain:+.1f} on average"
        case "holds":
            return f", and it holds{_controls_beaten(entry)}"
    return ""


def _controls_beaten(entry: Row) -> str:
    beaten = []
    if entry.bias_gain is not None:
        beaten.append(f"favouring one answer gives {figure(entry.bias_gain, '+.1f')}")
    if entry.control_gain is not None:
        beaten.append(f"random vectors give {figure(entry.control_gain, '+.1f')}")
    return ": " + ", and ".join(beaten) if beaten else ""


def _remarks(entry: Row) -> list[str]:
    remarks = []
    if (entry.top_share or 0) >= ONE_ANSWER and entry.top_share > (entry.baseline_top_share or 0):
        remarks.append(f'It answers "{entry.top_answer:.40}" {entry.top_share:.0f}% of the time.')
    if (entry.looping_rate or 0) >= MANY_REPLIES:
        remarks.append(f"{entry.looping_rate:.0f}% of its replies repeat themselves.")
    if entry.verdict == "holds" and entry.unchecked:
        remarks.append(f"Not checked against {' or '.join(map(CONTROLS.__getitem__, entry.unchecked.split(', ')))}.")
    return remarks


def sentences(results: Sequence[Row]) -> list[str]:
    columns = differing(results)
    return [f"{name(entry, columns)}: {finding(entry)}" for entry in results]
