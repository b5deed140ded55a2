"""The views' statistics, against SciPy and against simulated jobs with no true effect."""

import numpy as np
import pytest
from scipy import stats

from orchestrator.search import SEARCHES
from orchestrator.search.board import Board
from tests.warehouse.made_up import Job, right_and_wrong, rows

COUNTS = [(0, 0), (4, 0), (5, 0), (0, 5), (12, 4), (7, 7), (900, 830)]


def results(job, root):
    with job.open(root) as connection:
        return rows(connection, "FROM results ORDER BY dataset::INTEGER")


def each(pairs, test="exact", **options):
    job = Job(test=test, **options)
    for number, (before, after) in enumerate(pairs):
        job.result(before, after, dataset=str(number), metric="cider" if isinstance(before[0], float) else "exact")
    return job


def graded(seed, shift, size=80):
    """Like CIDEr-D: skewed, above 1 at times, and often unchanged."""
    rng = np.random.default_rng(seed)
    before = rng.exponential(size=size)
    return before.tolist(), np.abs(before + rng.normal(shift, 0.4, size) * (rng.random(size) < 0.6)).tolist()


def test_right_and_wrong_get_the_exact_one_sided_paired_test(tmp_path):
    for row, (fixed, broken) in zip(
        results(each(right_and_wrong(*c, 100) for c in COUNTS), tmp_path), COUNTS, strict=True
    ):
        n, p = (
            fixed + broken + 100,
            stats.binomtest(fixed, fixed + broken, alternative="greater").pvalue if fixed + broken else 1,
        )
        assert (row["test"], row["p_value"]) == ("exact", pytest.approx(p, rel=1e-6))
        assert (row["n"], row["score"]) == (n, pytest.approx(100 * (100 + fixed) / n))
        assert row["ci_low"] < row["gain"] == pytest.approx(row["score"] - row["baseline"], abs=1e-9)


def test_their_interval_adds_half_a_sample_to_each_outcome(tmp_path):
    [row] = results(each([right_and_wrong(12, 4, 82)]), tmp_path)
    half = 1.96 * (12.5 + 4.5 - 8**2 / 100) ** 0.5
    assert (row["ci_low"], row["ci_high"]) == pytest.approx((8 - half, 8 + half), abs=1e-3)


def test_graded_scores_get_a_seeded_permutation_test_and_students_interval(tmp_path):
    pairs = [
        graded(0, 0.1),
        graded(1, 0),
        graded(2, -0.1),
        graded(3, 0.2, 12),
        ([0.3] * 6, [0.6] * 6),
        ([0.5] * 5,) * 2,
    ]
    found = results(each(pairs), tmp_path / "a")
    for row, (before, after) in zip(found, pairs, strict=True):
        differences = np.subtract(after, before)
        options = {"permutation_type": "samples", "alternative": "greater", "n_resamples": 50_000, "rng": 0}
        p = stats.permutation_test([differences], np.mean, **options).pvalue
        assert (row["test"], row["p_value"]) == (
            "permutation",
            pytest.approx(p, abs=4 * (p * (1 - p) / 7000) ** 0.5 + 3e-4),
        )
    for row, pair in zip(found[:4], pairs, strict=False):
        interval = stats.ttest_rel(*pair[::-1]).confidence_interval()
        assert (row["ci_low"], row["ci_high"]) == pytest.approx([100 * end for end in interval], abs=0.01)
    assert results(each(pairs[:1]), tmp_path / "b")[0]["p_value"] == found[0]["p_value"]


def test_the_bootstrap_equals_scipys_and_gives_the_papers_stars(tmp_path):
    pairs = [right_and_wrong(*c) for c in [(4, 0, 146), (3, 0, 94), (12, 5, 80), (0, 0, 9), (2, 6, 0), (5, 0, 0)]]
    pairs += [graded(0, 0.1), graded(1, 0), ([0.5] * 5,) * 2]
    found = results(each(pairs, "bootstrap"), tmp_path)
    for row, (before, after) in zip(found, pairs, strict=True):
        means = stats.bootstrap([np.subtract(after, before)], np.mean, n_resamples=20_000, method="percentile", rng=0)
        p = np.mean(means.bootstrap_distribution <= 1e-12)
        assert row["p_value"] == pytest.approx(p, abs=4 * (p * (1 - p) / 1800) ** 0.5 + 1e-3)
    assert [(row["p_value"], row["p_exact"]) for row in found[:2]] == [
        pytest.approx(((146 / 150) ** 150, 0.0625)),
        pytest.approx(((94 / 97) ** 97, 0.125)),
    ]


def test_holm_steps_down_over_the_table_as_planned_with_controls_apart(tmp_path):
    job = each(right_and_wrong(fixed, 0, 20) for fixed in (8, 5, 5, 2))
    job.result([0, 1], None, dataset="4").result(*right_and_wrong(6, 0, 9), dataset="5", method="random")
    job.result(*right_and_wrong(6, 0, 9), dataset="6", study="other")
    assert [row["p_holm"] for row in results(job, tmp_path)] == pytest.approx(
        [5 / 256, 4 / 32, 4 / 32, 2 / 4, 1 / 64, 1 / 64]
    )


@pytest.mark.parametrize("test", ["exact", "bootstrap"])
def test_an_unfinished_test_has_no_figures(tmp_path, test):
    for row in results(each([([0] * 9, [1] * 8 + [None]), ([0.1] * 9, [0.7] * 8 + [None])], test), tmp_path):
        figures = ["score", "gain", "ci_low", "ci_high", "p_value", "p_exact", "p_holm", "format_gain"]
        assert (row["n"], {row[name] for name in figures}) == (8, {None})


SAME_UNIT = {
    "image": lambda number: {"images": [f"image {number // 4}"]},
    "group": lambda number: {"images": [f"image {number}"], "group_name": str(number // 4)},
    "text": lambda number: {"question": " " * (number % 4) + f"{'Qq'[number % 2]}uestion {number // 4}?"},
}


@pytest.mark.parametrize(("unit", "test"), [("image", "exact"), ("group", "bootstrap"), ("text", "exact")])
def test_repeating_every_row_changes_no_figure(tmp_path, unit, test):
    pairs = [right_and_wrong(4, 1, 45), graded(0, 0.1, size=9)]
    repeated = [[np.repeat(scores, 4).tolist() for scores in pair] for pair in pairs]
    once = results(each(pairs, test), tmp_path / "once")
    for alone, row in zip(once, results(each(repeated, test, about=SAME_UNIT[unit]), tmp_path / "four"), strict=True):
        assert (row["n"], row["groups"]) == (4 * alone["n"], alone["n"])
        for figure in ("gain", "ci_low", "ci_high"):
            assert row[figure] == pytest.approx(alone[figure])
        # The groups are resampled in the order of their samples' names, which differs.
        assert row["p_value"] == pytest.approx(alone["p_value"], abs=1e-9 if row["dataset"] == "0" else 0.04)


def test_the_metric_decides_the_test_and_not_the_scores_that_it_gave(tmp_path):
    [row] = results(each([([0.0] * 8, [0.0] * 8)]), tmp_path)
    assert (row["test"], row["p_value"], row["ci_low"], row["ci_high"]) == ("permutation", 1, 0, 0)


@pytest.mark.slow
@pytest.mark.one_core
def test_with_no_true_effect_correlated_questions_on_one_image_get_at_most_one_star_in_twenty(tmp_path):
    """Each of 30 images has one to six questions, and four in five of them go as their image does."""
    rng = np.random.default_rng(0)
    images = np.repeat(np.arange(30), rng.integers(1, 7, 30))

    def scores():
        of_image = rng.integers(2, size=30)[images]
        return np.where(rng.random(len(images)) < 0.8, of_image, rng.integers(2, size=len(images))).tolist()

    pairs = [(scores(), scores()) for _ in range(600)]
    stars = {}
    for name, about in {"rows": lambda number: {}, "images": lambda number: {"images": [str(images[number])]}}.items():
        stars[name] = sum(row["p_value"] < 0.05 for row in results(each(pairs, about=about), tmp_path / name))
    print(f"Stars in {len(pairs)} jobs, by the unit of the test: {stars}")
    assert 0 < stars["images"] <= 0.05 * len(pairs) < stars["rows"]


@pytest.mark.slow
@pytest.mark.one_core
@pytest.mark.parametrize(
    ("levels", "trials"), [([0, 1], 1200), ([0, 0.3, 0.6, 0.9, 1], 400)], ids=["right or wrong", "graded"]
)
def test_with_no_true_effect_choosing_then_testing_stars_at_most_one_in_twenty(tmp_path, levels, trials):
    """Each of 24 cells redraws some of the baseline's scores. The winner on train looks good there, by luck alone."""
    rng, job = np.random.default_rng(0), Job()
    metric = "exact" if levels == [0, 1] else "vqa"
    for trial in range(trials):
        baseline, redrawn = rng.choice(levels, 100), rng.choice(levels, (25, 100))
        scores = np.where(rng.random(redrawn.shape) < 0.5, redrawn, baseline)
        board = Board.empty([24], 40)
        search = SEARCHES.load("exact")(board)
        while (wanted := search.wanted()).any():
            board.record(*np.nonzero(wanted), scores[:, :40][wanted])
        unsteered, chosen = scores[[0, search.winner(board.groups[0])]].tolist()
        job.result(unsteered[40:], chosen[40:], (unsteered[:40], chosen[:40]), dataset=str(trial), metric=metric)
    with job.open(tmp_path) as connection:
        [row] = rows(connection, "SELECT count_if(p_value < 0.05) AS stars, avg(tuning_gain) AS luck FROM entries")
    assert row["luck"] > 5
    print(f"{row['stars']} stars in {trials} jobs")
    # The exact test stays well under 5%. A permutation test spends all of it, so its share may pass 5% by chance.
    assert 0 < row["stars"] <= (0.05 * trials if levels == [0, 1] else stats.binom.ppf(0.95, trials, 0.05))
