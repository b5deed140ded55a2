"""Statistics against SciPy, and the tables that show them."""

from datetime import datetime
from statistics import fmean

import pytest
from scipy.stats import binomtest, sem

import warehouse
from warehouse import tables
from warehouse.writer import writing


def store(root, fixed, broken, unchanged, unanswered=0, name="m", graded=()):
    pairs = [(0, 1)] * fixed + [(1, 0)] * broken + [(1, 1)] * unchanged + list(graded)
    place, when = {"manifest": 1, "study": "s", "model": name, "dataset": "d"}, datetime(2027, 1, 1)
    run = place | {"params": "{}", "engine": "fork", "dtype": "float32", "search": "full"}
    steered = {"cell": 1, "split": "train", "method": "probe", "target": "text", "layer": 3, "alpha": 0.5}
    sample = place | {
        "split": "test",
        "rubric": 0,
        "images": [],
        "question": "?",
        "golds": ["1"],
        "choices": [],
        "watched": [],
    }
    with writing(root) as writer:
        writer.add_rows("cells", [run | {"cell": 0, "split": "test", "method": "baseline"}, run | steered])
        samples = range(len(pairs) + unanswered)
        writer.add_rows("samples", [sample | {"sample": str(n), "input": n, "metric": "exact"} for n in samples])
        scores = ({"cell": c, "input": n, "score": s} for n, pair in enumerate(pairs) for c, s in enumerate(pair))
        writer.add_rows("scores", [score | {"rubric": 0, "outcome": "ok"} for score in scores])
        writer.add_rows(
            "selections",
            [run | steered | {"split": "test", "selected_on": "train", "tuned_on": "d", "chosen_at": when}],
        )
        writer.add_rows(
            "manifests",
            [
                {
                    "manifest": 1,
                    "job": "j",
                    "digest": 0,
                    "submitted_at": when,
                    "resolved": "{}",
                    "studies": ["s"],
                    "is_whole": True,
                }
            ],
        )
    return warehouse.open(root)


@pytest.mark.parametrize(("fixed", "broken"), [(0, 0), (4, 0), (5, 0), (0, 5), (12, 4), (7, 7), (1600, 1500)])
def test_the_p_value_is_the_exact_one_sided_paired_test(tmp_path, fixed, broken):
    with store(tmp_path, fixed, broken, 100) as connection:
        [row] = connection.sql("FROM results").to_arrow_table().to_pylist()
        [grid] = tables.results(connection, "j")
    n = fixed + broken + 100
    p = binomtest(fixed, fixed + broken, alternative="greater").pvalue if fixed + broken else 1
    assert row["p_value"] == pytest.approx(p, rel=1e-6)
    assert (row["n"], row["score"]) == (n, pytest.approx(100 * (100 + fixed) / n))
    assert row["gain"] == pytest.approx(row["score"] - row["baseline"], abs=1e-9)
    assert row["ci_low"] < row["gain"] < row["ci_high"]
    assert grid.rows[1][5].endswith("*") == (p < 0.05)


def test_the_interval_adds_half_a_sample_to_each_outcome(tmp_path):
    with store(tmp_path, 12, 4, 82) as connection:
        interval = connection.sql("SELECT ci_low, ci_high FROM results").fetchall()[0]
    half = 1.96 * (12.5 + 4.5 - 8**2 / 100) ** 0.5
    assert interval == pytest.approx((8 - half, 8 + half), abs=1e-3)


def test_an_unfinished_test_shows_as_missing(tmp_path):
    with store(tmp_path, 9, 0, 1, unanswered=1) as connection:
        figures = connection.sql("SELECT score, baseline, gain, ci_low, ci_high, p_value FROM results").fetchall()
        [grid] = tables.results(connection, "j")
    assert figures == [(None,) * 6]
    assert {figure.strip() for figure in grid.rows[1][4:]} == {"-"}


def test_names_stay_text_in_markdown(tmp_path):
    with store(tmp_path, 1, 0, 1, name="<b>|[x](y)") as connection:
        assert r"\<b\>\|\[x\](y)" in tables.markdown("j", tables.results(connection, "j"))


def test_graded_scores_get_their_mean_gain_and_a_normal_interval(tmp_path):
    pairs = [(0.3, 0.6)] * 9 + [(0.9, 0.6), (2.5, 2.5)]
    with store(tmp_path, 0, 0, 0, graded=pairs) as connection:
        [row] = connection.sql("SELECT gain, ci_high, p_value FROM results").fetchall()
    gains = [100 * (after - before) for before, after in pairs]
    p = binomtest(9, 10, alternative="greater").pvalue
    assert row == pytest.approx((fmean(gains), fmean(gains) + 1.959964 * sem(gains), p))


def test_a_graded_loss_never_gets_a_star(tmp_path):
    with store(tmp_path, 0, 0, 0, graded=[(0.5, 0.51)] * 20 + [(1, 0)]) as connection:
        assert connection.sql("SELECT gain < 0, p_value FROM results").fetchall() == [(True, 1)]
