"""Sweeps and the scheduler on a real warehouse, with replies made up on the spot."""

import heapq

import pytest

from orchestrator.lane import Lane
from orchestrator.plan import Options, make_plan
from orchestrator.scheduler import Scheduler, Seat
from orchestrator.sweep import Sweep
from warehouse.writer import writing
from workers.engine import Reply
from workers.hardware import Hardware
from workers.worker import tabulate


@pytest.fixture
def stage(project):
    project.edit("job.yaml", "search: full", "search: exact")
    return make_plan(project.job, Hardware({"cpu": False})).stages[0]


def run(stage, writer, reply, workers=1):
    """Return the sweep, and each unit in the order in which it ended."""
    sweep = Sweep(stage, writer)
    with writer.read() as connection:
        sweep.recall(connection)
    scheduler = Scheduler([Seat(number) for number in range(workers)], [Lane(sweep, sweep.claim(), 3)])
    running, ended = [], []
    while running := [*running, *scheduler.next_units()]:
        ended.append(unit := running.pop(0))
        for key, rows in unit.work.items():
            gold = stage.samples[sweep.columns[key][0]].rubric.golds[0]
            sweep.record(key, rows, tabulate([[reply(row, gold) for row in rows]]))
        scheduler.finish(unit, seconds=1.0)
    return sweep, ended


def test_a_cell_gains_nothing_by_failing_and_is_retried_even_if_it_has_lost(project, stage):
    with writing(project.warehouse) as writer:
        sweep, _ = run(stage, writer, lambda row, gold: Reply(error="no") if row in (1, 3) else Reply(gold))
        assert sweep.winners()[0] == stage.cells[2]
        sweep, _ = run(stage, writer, lambda row, gold: Reply(gold))
        assert sweep.winners()[0] == stage.cells[1]
        assert run(stage, writer, None)[1] == []
    assert project.count("stored.unanswered") == 0


def test_every_worker_gets_work_and_samples_go_back_to_the_one_that_saw_them(project, stage):
    with writing(project.warehouse) as writer:
        _, units = run(stage, writer, lambda row, gold: Reply(gold if row % 6 == 4 else "?"), workers=3)
    assert {unit.seat.number for unit in units} == {0, 1, 2}
    last_seat, stayed = {}, []
    for unit in units:
        stayed += [last_seat[key] is unit.seat for key in unit.work if key in last_seat]
        last_seat |= dict.fromkeys(unit.work, unit.seat)
    assert sum(stayed) > 0.6 * len(stayed) > 0


@pytest.mark.parametrize("pace", [0.5, 300])
def test_units_stay_under_half_a_minute_and_a_slow_worker_holds_nobody_up(project, pace):
    rows = (f"Question {n}?,1,{'train' if n else 'test'}\n" for n in range(int(10 * pace) + 20))
    (project.folder / "many.csv").write_text("question,answer,split\n" + "".join(rows))
    changes = ["datasets.mine.file=many.csv", "studies.main.targets=text", f"studies.main.alphas={[*range(60)]}"]
    stage = make_plan(project.job, Hardware({"cpu": False}), Options(changes=changes)).stages[0]
    sweep, seats = Sweep(stage, None), [Seat(number) for number in range(8)]
    scheduler = Scheduler(seats, [Lane(sweep, sweep.claim(), pace / 2)])
    free_at, running, lengths, now = dict.fromkeys(seats, 0.0), [], [], 0.0
    while scheduler.lanes:  # on a simulated clock
        for unit in scheduler.next_units():
            lengths.append(seconds := unit.cost / pace * (1 if unit.seat.number else 5))
            free_at[unit.seat] = max(free_at[unit.seat], now) + seconds
            heapq.heappush(running, (free_at[unit.seat], len(lengths), unit, seconds))
        now, _, unit, seconds = heapq.heappop(running)
        scheduler.finish(unit, seconds)
    assert sum(lengths) / len(seats) > 0.9 * now
    assert max(lengths) < 30 or pace < 1  # There, one first visit takes longer.
