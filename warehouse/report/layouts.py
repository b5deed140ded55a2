"""A study's results in the layouts of Gan et al.: their Table 1, their Tables 2 and 5, and their Table 3."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from warehouse.display import Grid, figure
from warehouse.report.rows import MISSING, Row, grouped, marks, scores_caption, stars_caption, with_gain

MOST_COLUMNS = 6  # of results, in one table
ACCURACIES = {"choice", "number", "exact"}  # Only these are alike enough to average over datasets.
Means = dict[tuple[object, ...], float | None]  # by in_distribution, dataset, model and variant
Section = list[list[str]]


def tables(entries: Sequence[Row], averages: Sequence[Row]) -> Iterator[Grid]:
    for family, members in grouped((entry for entry in entries if entry.kind != "similarity"), "family").items():
        means: Means = {
            (a.in_distribution, a.dataset, a.model, a.variant): a.gain for a in averages if a.family == family
        }
        if members[0].method == "lora":
            yield _by_model(members, means)
        elif members[0].kind == "transfer":
            yield _by_method(members, means)
        elif len(grouped(members, "dataset", "concept")) > len(grouped(members, "dataset")):
            yield from (
                _by_concept(some, f"{family}-{variant}") for variant, some in grouped(members, "variant").items()
            )
        else:
            datasets = list(grouped(members, "dataset").values())
            step = max(1, MOST_COLUMNS // len(_vectors(members)))
            for start in range(0, len(datasets), step):
                some = [entry for dataset in datasets[start : start + step] for entry in dataset]
                yield _by_target(some, family if start == 0 else f"{family}-{start // step + 1}")


def _shown(found: Sequence[Row] | None) -> str:
    """Blank where the job asks for no result."""
    return with_gain(found[0].score, found[0].gain, marks(found[0])) if found else ""


def _baseline(entries: Sequence[Row]) -> str:
    return figure(entries[0].baseline, ".1f", MISSING)


def _mean(means: Means, *key: object) -> str:
    return figure(means[key], "+.1f", MISSING) if key in means else ""


def _vectors(entries: Sequence[Row]) -> list[str]:
    return [*grouped((entry for entry in entries if entry.target), "variant")] or ["prompt"]


def _grid(
    header: list[str],
    sections: list[Section],
    entries: Sequence[Row],
    name: str,
    about: str,
    groups: Sequence[str] = (),
) -> Grid:
    rows = [row for section in sections for row in section]
    starts = list(accumulate(map(len, sections)))[:-1]
    caption = f"{scores_caption(entries)} The gain over the baseline is in brackets. {stars_caption(entries)}"
    return Grid(header, rows, f"{entries[0].family}: {about}", caption, groups, starts, name)


def _by_target(entries: Sequence[Row], name: str) -> Grid:
    """As Table 1."""
    methods = _vectors(entries)
    datasets = grouped(entries, "dataset")
    sections = []
    columns = [(dataset, method) for dataset in datasets for method in methods]
    for model, own in grouped(entries, "model").items():
        at = grouped(own, "dataset", "variant", "target")
        of = grouped(own, "dataset")
        rows = [[model, "baseline", *(_baseline(of[d]) for d, _ in columns)]]
        for target in filter(None, grouped(own, "target")):
            rows.append(["", target, *(_shown(at.get((d, m, target))) for d, m in columns)])
        if "prompt" in grouped(own, "variant"):
            rows.append(["", "prompting", *(_shown(at.get((d, "prompt", None))) for d, _ in columns)])
        sections.append(rows)
    header = ["model", "tokens", *(m for _, m in columns)]
    groups = ["", "", *(d for d, _ in columns)]
    return _grid(header, sections, entries, name, "scores by steered tokens and method", groups)


def _by_concept(entries: Sequence[Row], name: str) -> Grid:
    concepts = [*grouped(entries, "concept")]
    sections = []
    for (model, dataset), own in grouped(entries, "model", "dataset").items():
        rows = [
            ["", "", "", target or "prompting", *(_shown(grouped(some, "concept").get(c)) for c in concepts)]
            for target, some in grouped(own, "target").items()
        ]
        rows[0][:3] = model, dataset, _baseline(own)
        sections.append(rows)
    header = ["model", "dataset", "baseline", "tokens", *concepts]
    return _grid(header, sections, entries, name, f"{entries[0].variant} of each concept on each dataset")


def _by_method(entries: Sequence[Row], means: Means) -> Grid:
    """As Tables 2 and 5."""
    methods = sorted(grouped(entries, "variant"), key=lambda method: method != "prompt")
    sections = []

    def average(label: list[str], is_own: bool, dataset: str | None) -> list[str]:
        return [*label, "", *(_mean(means, is_own, dataset, None, method) for method in methods)]

    for (dataset, concept), own in grouped(entries, "dataset", "concept").items():
        rows = [
            ["", "", model, _baseline(some), *(_shown(grouped(some, "variant").get(method)) for method in methods)]
            for model, some in grouped(own, "model").items()
        ]
        rows[0][:2] = dataset, concept
        sections.append(
            [*rows, average(["", "", "average gain"], own[0].tuned_on == dataset, dataset)] if rows[1:] else rows
        )
    if sections[1:] and all(entry.metric in ACCURACIES and entry.tuned_on != entry.dataset for entry in entries):
        sections.append([average(["average gain", "", ""], False, None)])
    about = f"as tuned on {' and '.join(grouped(entries, 'tuned_on'))}"
    return _grid(["dataset", "concept", "model", "baseline", *methods], sections, entries, entries[0].family, about)


def _by_model(entries: Sequence[Row], means: Means) -> Grid:
    """As Table 3."""
    models = [*grouped(entries, "model")]
    sections = []
    for is_own, label in [(True, "in distribution"), (False, "out of distribution")]:
        own = [entry for entry in entries if (entry.tuned_on == entry.dataset) == is_own]
        rows = [
            [
                dataset,
                label,
                *(_shown(grouped(some, "model").get(m)) for m in models),
                _mean(means, is_own, dataset, None, "lora"),
            ]
            for dataset, some in grouped(own, "dataset").items()
        ]
        if rows[1:] and all(entry.metric in ACCURACIES for entry in own):
            rows.append(["average gain", label, *(_mean(means, is_own, None, m, "lora") for m in [*models, None])])
        sections += [rows] if rows else []
    return _grid(["dataset", "data", *models, "average gain"], sections, entries, entries[0].family, "LoRA adapters")


def comparisons(rows: Sequence[Row], entries: Sequence[Row]) -> Iterator[Grid]:
    """Ours beside the paper's, for each of its tables that the job reproduces."""
    header = ["model", "dataset", "n", "method", "tokens", "baseline", "score", "baseline", "score"]
    note = "Published gains are worked out from the published scores, and published stars are from an unnamed test."
    for number, own in sorted(grouped(rows, "paper_table").items()):
        body = [
            [
                *(r.model, r.dataset, str(r.size), r.method, r.target or "", _baseline([r]), _shown([r])),
                *(
                    f"{r.published_baseline:.1f}",
                    with_gain(r.published_score, r.published_gain, "*" if r.published_star else ""),
                ),
            ]
            for r in own
        ]
        title = f"Beside Table {number} of Gan et al."
        groups = [""] * 5 + ["ours"] * 2 + ["published"] * 2
        yield Grid(
            header,
            body,
            title,
            f"Ours: {scores_caption(own)} {stars_caption(entries)} {note}",
            groups,
            name=f"published-{number}",
        )
