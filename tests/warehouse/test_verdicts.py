import json

import pytest

from tests.warehouse import planted
from tests.warehouse.made_up import WHEN, Job, right_and_wrong, rows
from warehouse.report import Report

DRAWS = 60
LARGE = right_and_wrong(12, 0, 8)
PLACE = {"study": "s", "model": "m", "dataset": "d"}
YES_OR_NO = {"answer_labels": [("yes", "yes"), ("no", "no")], "gold_label": "yes"}


@pytest.mark.parametrize(
    ("truth", "usual"),
    [
        ("no effect", "no evidence"),
        ("bias only", "bias"),
        ("format only", "format"),
        ("any direction", "not specific"),
        ("real gain", "holds"),
    ],
)
def test_a_planted_truth_gets_its_verdict_and_a_false_gain_seldom_holds(truth, usual, tmp_path):
    found = planted.verdicts(truth, DRAWS, tmp_path)
    assert found.total() == DRAWS
    assert found[usual] >= DRAWS / 3
    assert usual == "holds" or found["holds"] <= 0.05 * DRAWS


def with_offsets(job, scores):
    samples = [str(number) for number in range(len(scores))]
    job.add("offsets", **PLACE, offsets=[("yes", 1)], favoured="yes", samples=samples, scores=scores, fitted_at=WHEN)
    return job


def with_random(job, *of_seeds):
    for seed, scores in enumerate(of_seeds):
        job.result(LARGE[0], scores, method="random", params=json.dumps({"seed": seed, "length": "unit"}))
    return job


def large_gain():
    return Job(about=lambda number: YES_OR_NO).result(*LARGE, vector="probe-1.safetensors")


@pytest.mark.parametrize(
    ("job", "verdict", "sentence"),
    [
        (
            large_gain,
            ("holds", "bias, random"),
            "+60.0 points, and it holds. Not checked against the bias control or random vectors.",
        ),
        (
            lambda: with_random(with_offsets(large_gain(), LARGE[0]), LARGE[0], LARGE[0]),
            ("holds", None),
            "+60.0 points, and it holds: favouring one answer gives +0.0, and random vectors give +0.0.",
        ),
        (
            lambda: with_offsets(large_gain(), LARGE[1]),
            ("bias", "random"),
            '+60.0 points, but making the unsteered model say "yes" more often gives +60.0.',
        ),
        (
            lambda: with_random(large_gain(), LARGE[0], LARGE[1]),
            ("not specific", "bias"),
            "+60.0 points, but it does not clearly beat every random vector; they give +30.0 on average.",
        ),
        (
            lambda: with_random(large_gain(), LARGE[0], None),
            ("holds", "bias, random"),
            "+60.0 points, and it holds. Not checked against the bias control or random vectors.",
        ),
        (
            lambda: Job(about=lambda number: {"answer_labels": []}).result([-1] * 10 + [0] * 2 + [1] * 8, LARGE[1]),
            ("format", None),
            "+60.0 points, but +50.0 of them come from replies that could not be read before.",
        ),
        (
            lambda: Job().result(*right_and_wrong(3, 1, 16)),
            ("no evidence", "bias"),
            "+10.0 points, which could be luck (p = 0.31).",
        ),
    ],
)
def test_each_verdict_has_its_sentence_and_names_what_was_not_checked(job, verdict, sentence, tmp_path):
    with job().open(tmp_path) as connection:
        assert connection.sql("SELECT verdict, unchecked FROM results WHERE method = 'probe'").fetchall() == [verdict]
        _, said = Report(connection, "j").summary()
    assert said == f"Text tokens, layer 3: {sentence}"


def test_a_cell_that_only_says_yes_shows_it_in_its_shares_recall_and_confusion(tmp_path):
    golds = ["yes"] * 6 + ["no"] * 4
    before = ["yes", "yes", "no", "no", "no", None, "no", "no", "no", "yes"]
    job = Job(about=lambda number: YES_OR_NO | {"gold_label": golds[number]})
    job.result([-1 if a is None else int(a == g) for a, g in zip(before, golds, strict=True)], [1] * 6 + [0] * 4)
    for row, parsed in zip(job.rows["scores"], before + ["yes"] * 10, strict=True):
        row["parsed"] = parsed
    with job.open(tmp_path) as connection:
        shares = connection.sql("SELECT top_answer, top_share, baseline_top_share FROM entries").fetchall()
        counts = connection.sql("SELECT gold, answer, baseline_replies, replies FROM confusion ORDER BY ALL").fetchall()
        no, yes = rows(
            connection, "SELECT size, baseline_recall, recall, baseline_f1, f1 FROM by_answer ORDER BY answer"
        )
        report = Report(connection, "j")
    assert shares == [("yes", 100, 60)]
    assert counts == [
        ("no", "no", 3, 0),
        ("no", "yes", 1, 4),
        ("yes", "no", 3, 0),
        ("yes", "yes", 2, 6),
        ("yes", None, 1, 0),
    ]
    assert list(no.values()) == pytest.approx([4, 75, 0, 60, 0])
    assert list(yes.values()) == pytest.approx([6, 100 / 3, 100, 400 / 9, 75])
    assert report.sections["Answers"][0].rows[1] == ["yes", "6", "33 to 100", "44 to 75", "3 to 0", "2 to 6", "1 to 0"]
    assert list(report.summary())[-1].endswith('It answers "yes" 100% of the time.')
