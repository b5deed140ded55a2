import numpy as np
import pytest

from steering.metrics import bias


def outcomes(logits, golds, labels=lambda row, column: (str(column),)):
    return [
        bias.Outcome(
            float(np.argmax(of_row) == gold),
            [bias.Option(logit, column == gold, labels(row, column)) for column, logit in enumerate(of_row)],
        )
        for row, (of_row, gold) in enumerate(zip(logits, golds, strict=True))
    ]


def fitted_scores(given, is_graded=False):
    offsets = bias.fit(given, is_graded)
    split = bias.Outcomes(given, is_graded)
    return split.scores(split.shifted(offsets)), split.favoured(offsets)


def test_it_undoes_a_lean_towards_some_of_several_answers():
    rng = np.random.default_rng(0)
    golds = rng.integers(4, size=300)
    given = outcomes(2 * np.eye(4)[golds] + rng.normal(0, 0.2, (300, 4)) + [3, 0, -4, 2], golds)
    scores, favoured = fitted_scores(given)
    assert np.mean([outcome.score for outcome in given]) < 0.6
    assert scores.mean() > 0.97
    assert favoured in ("1", "2")


def test_with_two_answers_it_finds_the_best_threshold():
    rng = np.random.default_rng(1)
    golds = rng.integers(2, size=80)
    logits = np.stack([np.zeros(80), golds + rng.normal(1, 1, 80)], axis=1)
    best = max(((logits[:, 1] > threshold) == golds).sum() for threshold in logits[:, 1])
    assert fitted_scores(outcomes(logits, golds))[0].sum() == best


def test_it_undoes_a_lean_towards_a_letter_when_the_options_are_shuffled():
    golds = np.arange(40) // 2 % 2

    def labels(row, column):
        return "AB"[column], ["yes", "no"][(row + column) % 2]

    assert fitted_scores(outcomes(np.eye(2)[golds] + [0, 5], golds, labels))[0].all()


def test_replies_that_it_does_not_change_keep_their_real_scores():
    unreadable = bias.Outcome(0.0, [bias.Option(0, True, ("a",)), bias.Option(-1, False, ("b",))])
    scores, favoured = fitted_scores([unreadable, bias.Outcome(1.0), bias.Outcome(0.0)])
    assert (scores.tolist(), favoured) == ([0, 1, 0], None)


def test_a_graded_score_is_the_right_options_share():
    split = bias.Outcomes(outcomes(np.log([[0.1, 0.3]]), [0]), is_graded=True)
    assert split.scores(split.shifted({"0": np.log(6)})) == pytest.approx([2 / 3])
