"""The report's tables and files, and the checks beside each gain."""

import csv
import re
from html.parser import HTMLParser

import pytest
from rich.console import Console

from tests.project import compile_latex
from tests.warehouse.made_up import Job, right_and_wrong, rows
from warehouse.report import Report

HOSTILE = r"=1+<script>x</script> [red]$a_b$ & 5% #~^ \input{x} |--| é中" + "\x1b[2J"
CLEAR, SLIGHT = right_and_wrong(10, 0, 10), right_and_wrong(10, 0, 10)[:1] * 2


def tables(job, root):
    with job.open(root) as connection:
        return {grid.name: grid for section in Report(connection, job.name).sections.values() for grid in section}


def test_table_one_has_tokens_down_and_methods_across(tmp_path):
    job = Job().result(*CLEAR).result(*SLIGHT, method="sae").result(CLEAR[0], None, target="image")
    grid = tables(job.result(*SLIGHT, method="prompt", target=None), tmp_path)["s"]
    assert grid.flat_header == ["model", "tokens", "d: probe", "d: sae"]
    assert grid.rows == [
        ["m", "baseline", "50.0", "50.0"],
        ["", "text", "100.0 (+50.0)*\u2020", "50.0 (+0.0)"],
        ["", "image", "missing", ""],
        ["", "prompting", "50.0 (+0.0)", "50.0 (+0.0)"],
    ]
    assert [bool(grid.room_for_gain(row, 2)) for row in (0, 1)] == [True, False]
    assert "one-sided exact paired (McNemar) test" in grid.caption


def test_table_two_averages_nothing_that_is_missing(tmp_path):
    job = Job()
    for dataset, model, steered in [
        ("a", "m", CLEAR[1]),
        ("a", "n", SLIGHT[1]),
        ("b", "m", CLEAR[1]),
        ("b", "n", None),
    ]:
        job.result(CLEAR[0], steered, kind="transfer", dataset=dataset, model=model, tuned_on="d")
        job.result(*CLEAR, kind="transfer", dataset=dataset, model=model, tuned_on="d", method="sae")
    grid = tables(job, tmp_path)["s"]
    assert [row[-2:] for row in grid.rows if "average gain" in row] == [["+25.0", "+50.0"], *[["missing", "+50.0"]] * 2]


def test_table_three_joins_adapters_with_their_transfer(tmp_path):
    job, lora = Job(), {"method": "lora", "target": None, "family": "s"}
    for model, (own, other) in {"m": (CLEAR, SLIGHT), "n": (SLIGHT, SLIGHT)}.items():
        job.result(*own, kind="lora", model=model, **lora).result(*CLEAR, kind="lora", model=model, dataset="e", **lora)
        job.result(*other, kind="transfer", study="t", model=model, dataset="x", tuned_on="d", **lora)
    assert [[row[0], *row[2:]] for row in tables(job, tmp_path)["s"].rows][2:] == [
        ["average gain", "+50.0", "+25.0", "+37.5"],
        ["x", "50.0 (+0.0)", "50.0 (+0.0)", "+0.0"],
    ]


def test_a_bootstrap_star_is_marked_only_if_it_survives_the_exact_test_and_holm(tmp_path):
    job = Job(test="bootstrap").result(*right_and_wrong(4, 0, 146)).result(*CLEAR, dataset="e")
    grid = tables(job, tmp_path)["s"]
    assert grid.rows[1][2:] == ["100.0 (+2.7)*", "100.0 (+50.0)*\u2020"]
    assert "paired bootstrap" in grid.caption


def test_a_reproduction_stands_beside_the_published_figure_with_its_slip_mended(tmp_path):
    about = {"model": "google/paligemma2-3b-mix-448", "concept": "spatial_relationship", "method": "mean_shift"}
    job = Job().result(*CLEAR, kind="transfer", dataset="vqav2", tuned_on="cv_relation", **about)
    job.result(*CLEAR, kind="transfer", dataset="whatsup_a", tuned_on="mine", **about)
    found = tables(job, tmp_path)
    assert [row[-3:] for row in found["published-5"].rows] == [["100.0 (+50.0)*\u2020", "86.8", "89.3 (+2.5)*"]]
    assert "published-2" not in found


def test_the_checks_beside_a_gain(tmp_path):
    baseline, train = [-1, -1, 0, 1], ([0, 0], [1, 1])
    Job("earlier").result(baseline, [0] * 4).open(tmp_path).close()
    job = Job().result(baseline, [1, 0, 1, -1], train)
    for seed, length, steered in [(0, "unit", [1] * 4), (1, "unit", [0] * 4), (0, "mean_shift", [1] * 4)]:
        job.result(baseline, steered, study="c", method="random", params=f'{{"seed": {seed}, "length": "{length}"}}')
    job.result(baseline, [1] * 4, study="other", method="random", params='{"length": "unit"}', dtype="bfloat16")
    with job.open(tmp_path) as connection:
        [row] = rows(connection, "FROM entries WHERE job = 'j' AND method = 'probe'")
    expected = {"gain": 25, "tuning_gain": 100, "drop": 75, "control_gain": 25, "cells_tried": 6, "format_gain": 25}
    assert {name: row[name] for name in expected} == expected
    assert (row["unparsed_rate"], row["baseline_unparsed_rate"]) == (25, 50)


def test_a_cell_is_never_paired_with_the_baseline_of_another_dtype(tmp_path):
    job = Job().result(*CLEAR)
    job.rows["selections"][0]["dtype"] = "bfloat16"
    assert tables(job, tmp_path)["s"].rows[1][2] == "missing"


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    root, job = tmp_path_factory.mktemp("hostile"), Job()
    for concept in ("c", HOSTILE):
        job.result(*CLEAR, ([0], [1]), study=HOSTILE, model=HOSTILE, dataset=HOSTILE, concept=concept, reply=HOSTILE)
    for number in range(50):
        job.result(*SLIGHT, study="long", model=f"[{number}]")
    with job.open(root) as connection:
        report = Report(connection, "j")
        return report, report.write(root / "out").parent


def test_text_stays_text_in_html_and_the_page_needs_nothing_else(hostile):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        lambda tag, attributes: tags.append((tag, dict(attributes))),
        texts.append,
    )
    parser.feed((hostile[1] / "index.html").read_text())
    assert not [tag for tag, _ in tags if tag in ("script", "link")]
    assert {link[0] for _, attributes in tags if (link := attributes.get("src") or attributes.get("href"))} == {
        "#",
        "d",
    }
    assert texts.count(HOSTILE) >= 20
    assert texts.count("unsteered") == 20


def test_text_stays_text_in_latex_which_compiles(hostile):
    assert r"=1+<script>x</script> [red]$a_b$ & 5% #~^ \input{x} |--| é<U+4E2D>" in compile_latex(hostile[1])


def test_text_stays_text_in_csv_markdown_and_the_terminal(hostile):
    report, folder = hostile
    cells = [
        cell for file in folder.rglob("*.csv") for row in csv.reader(file.open(encoding="utf-8-sig")) for cell in row
    ]
    assert "'" + HOSTILE in cells
    assert not any(cell.startswith("=") for cell in cells)
    assert not re.search(r"(?<!\\)<script|\x1b", (folder / "report.md").read_text())
    with (console := Console(width=900)).capture() as shown:
        console.print(*report.summary())
    assert HOSTILE.replace("\x1b", r"\x1b") in shown.get()
    assert all(re.fullmatch(r"[\w.-]+", file.name, re.ASCII) for file in folder.rglob("*"))


def test_a_new_report_removes_its_own_stale_files_and_no_others(tmp_path):
    for study in ("old", "new"):
        with Job().result(*CLEAR, study=study).open(tmp_path) as connection:
            folder = Report(connection, "j").write(tmp_path / "out").parent
        (folder / "tables/mine.tex").touch()
    assert {file.stem for file in folder.glob("tables/*.tex")} == {
        "mine",
        "overview",
        "new",
        "new-cells",
        "new-checks",
        "new-replies",
    }
