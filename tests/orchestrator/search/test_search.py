"""Searches on made-up scores, with answers that arrive late and out of order."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.recording import BOARDS, Recording
from benchmarks.replay import Draw, replay
from orchestrator.search import SEARCHES
from orchestrator.search.board import FAILED, Board


def play(name, scores, sizes, rng, stored=0.0):
    board = Board.empty(sizes, scores.shape[1])
    board.margin[:] = rng.exponential(size=scores.shape)
    if rng.random() < 0.5:
        board.contrast[:] = rng.permuted([[0, 1]] * scores.shape[1], axis=1)
    rows, columns = np.nonzero(rng.random(scores.shape) < stored)
    board.record(rows, columns, scores[rows, columns])
    search = SEARCHES.load(name)(board)
    most = search.remaining(board.totals())
    before = board.taken.sum()
    on_its_way = np.zeros_like(board.taken)
    while (want := search.wanted()).any() or on_its_way.any():
        assert not (want & board.taken).any()
        board.taken[want] = on_its_way[want] = True
        rows, columns = np.nonzero(on_its_way & (rng.random(scores.shape[1]) < 0.6))
        board.record(rows, columns, scores[rows, columns])
        on_its_way[rows, columns] = False
    assert search.forecast(board.totals()) == 0
    assert name == "guided" or search.remaining(board.totals()) == 0
    assert name in ("halving", "guided") or board.taken.sum() - before <= most
    return [search.winner(group) for group in board.groups], board


@settings(max_examples=400, deadline=None, derandomize=True)
@given(
    sizes=st.lists(st.integers(1, 12), min_size=1, max_size=3),
    samples=st.integers(1, 40),
    tenths=st.sampled_from([[0, 10], [0, 3, 6, 9, 10], [10], [0], [0, 10, 10, 10, 10, 10], range(11)]),
    stored=st.sampled_from([0.0, 0.3, 0.9]),
    seed=st.integers(0, 2**32 - 1),
)
def test_exact_picks_the_winner_that_full_picks(sizes, samples, tenths, stored, seed):
    rng = np.random.default_rng(seed)
    points = rng.choice(tenths, (1 + sum(sizes), samples))
    winners, board = play("exact", points / 10, sizes, rng, stored)
    assert winners == play("full", points / 10, sizes, rng)[0]
    assert winners == [group.start + points[group].sum(axis=1).argmax() for group in board.groups]
    assert board.taken[[0, *winners]].all()


@pytest.fixture
def realistic():
    """96 cells that mostly agree with an 80% baseline on which samples are hard. Row 40 is clearly the best."""
    rng = np.random.default_rng(0)
    skill = np.r_[0, rng.normal(-0.3, 0.3, 96)]
    skill[40] = 1.5
    return (rng.normal(0.9, 1, 200) + skill[:, None] + rng.normal(0, 0.3, (97, 200)) > 0).astype(float), rng


@pytest.mark.parametrize("name", ["exact", "halving", "guided"])
def test_a_clear_winner_is_found_from_a_fraction_of_the_pairs(name, realistic):
    winners, board = play(name, realistic[0], [96], realistic[1])
    assert winners == [40]
    assert board.taken[40].all()
    assert board.taken.mean() < 0.25


def test_halving_chooses_the_same_whatever_else_is_stored():
    rng = np.random.default_rng(1)
    scores = rng.integers(0, 2, (41, 100)).astype(float)
    assert len({play("halving", scores, [40], rng, stored)[0][0] for stored in (0, 0.5, 1)}) == 1


def rounds(board, scores):
    """Run exact search with answers that come at once, and count its rounds."""
    count = 0
    while (wanted := SEARCHES.load("exact")(board).wanted()).any():
        board.record(*np.nonzero(wanted), scores[wanted])
        count += 1
    return count


def test_a_flawless_cell_spares_those_that_follow_it_in_the_order_of_ties():
    scores, board = np.ones((97, 200)), Board.empty([96], 200)
    scores[:20, 7] = 0
    rounds(board, scores)
    assert board.taken[20].all()
    assert board.taken.mean() < 0.2


def test_a_cell_that_can_only_tie_is_not_fed_one_sample_at_a_time():
    scores, board = np.ones((3, 200)), Board.empty([2], 200)
    scores[:, 7] = 0
    board.record(np.array([[0], [2]]), np.arange(200), scores[0])
    board.record(np.array([1]), 7, np.zeros(1))
    assert rounds(board, scores) < 20
    assert board.taken.all()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    sizes=st.lists(st.integers(1, 12), min_size=1, max_size=2),
    samples=st.integers(1, 40),
    tenths=st.sampled_from([[0, 10], [10], [0], range(11)]),
    seed=st.integers(0, 2**32 - 1),
)
def test_guided_ends_on_any_board_with_the_best_of_its_complete_cells(sizes, samples, tenths, seed):
    rng = np.random.default_rng(seed)
    points = rng.choice(tenths, (1 + sum(sizes), samples))
    winners, board = play("guided", points / 10, sizes, rng)
    for winner, group in zip(winners, board.groups, strict=True):
        is_complete = board.taken[group].all(axis=1)
        assert is_complete[winner - group.start]
        assert points[winner].sum() == points[group][is_complete].sum(axis=1).max()


@pytest.mark.parametrize("file", sorted(BOARDS.glob("*.npz")), ids=lambda file: file.stem)
def test_on_recorded_boards_guided_comes_near_the_best_cell_from_few_pairs(file):
    runs = [replay(Recording.load(file), "guided", seed) for seed in range(5)]
    most = 0.15 if file.stem == "counts-question" else 0.08  # There, a third of the cells are nearly the best.
    assert np.mean([run.pairs for run in runs]) < most
    assert np.median([run.regret for run in runs]) <= 0.5


@pytest.mark.parametrize(("name", "with_margins"), [("guided", True), ("guided", False), ("exact", True)])
def test_on_recorded_boards_a_search_mostly_knows_how_long_it_will_be(name, with_margins):
    recordings = map(Recording.load, BOARDS.glob("*.npz"))
    runs = [replay(recording, name, seed, with_margins) for recording in recordings for seed in range(2)]
    assert np.mean([run.well_forecast for run in runs]) > 0.6


@pytest.fixture
def draw():
    return Draw(Recording.load(BOARDS / "presence-both.npz"), seed=0)


def finish(name, draw, board):
    search = SEARCHES.load(name)(board)
    while (wanted := search.wanted()).any():
        draw.answer(board, wanted)
    return search.winner(board.groups[0])


def test_guided_takes_the_same_path_after_any_interruption_and_then_wants_nothing(draw):
    undisturbed = draw.empty_board()
    winner = finish("guided", draw, undisturbed)
    board = draw.empty_board()
    rng = np.random.default_rng(0)
    while (wanted := SEARCHES.load("guided")(board).wanted()).any():
        draw.answer(board, wanted & (rng.random(wanted.shape[1]) < 0.9))
    assert (board.taken == undisturbed.taken).all()
    assert finish("guided", draw, board) == winner


def test_guided_adds_nothing_to_an_exact_search_and_agrees_with_it(draw):
    board = draw.empty_board()
    winner = finish("exact", draw, board)
    board.earlier_winner[winner] = True
    board.contrast[:] = -1  # Warehouses of format 2 hold no log-probabilities.
    taken = board.taken.copy()
    assert finish("guided", draw, board) == winner
    assert (board.taken == taken).all()


def test_a_finished_guided_search_keeps_its_choice_when_another_study_fills_the_board(draw):
    board = draw.empty_board()
    winner = finish("guided", draw, board)
    overlooked = int(board.taken.sum(axis=1).argmin())
    draw.scores[overlooked, ~board.taken[overlooked]] = 1
    assert finish("full", draw, board) == finish("guided", draw, board) == overlooked != winner
    board.earlier_winner[winner] = True
    assert finish("guided", draw, board) == winner


def test_guided_prefers_a_cell_that_is_always_wrong_to_one_that_always_fails():
    board = Board.empty([2], 30)
    search = SEARCHES.load("guided")(board)
    while (wanted := search.wanted()).any():
        board.record(*np.nonzero(wanted), np.zeros(wanted.sum()))
        board.loss[1, wanted[1]] = FAILED
    assert search.winner(board.groups[0]) == 2
