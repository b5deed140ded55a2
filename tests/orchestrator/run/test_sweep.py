"""Sweeps and the scheduler on a real warehouse, with replies made up on the spot."""

import heapq
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from orchestrator.run import answers
from orchestrator.run.artifacts import ArtifactStore
from orchestrator.run.dry_run import DryRun
from orchestrator.run.scheduler import Scheduler
from orchestrator.run.sweep import Answers, PairedSweep, TuningSweep
from orchestrator.run.work import Needs, SweepQueue, Task
from orchestrator.studies.plan import Options, make_plan
from warehouse.writer import writing
from workers.engine import Reply
from workers.hardware import Hardware
from workers.worker import Description, tabulate

GB = 10**9


@pytest.fixture
def stage(project):
    project.edit("job.yaml", "search: full", "search: exact")
    return make_plan(project.job, Hardware({"cpu": False})).stages[0]


def needs(model="m", memory=0):
    return Needs(model, model, memory, load_seconds=20)


def queue_of(sweep, guess=3, priority=0, model="m"):
    return SweepQueue(needs=needs(model), priority=priority, sweep=sweep, guess=guess, visit_cost=25)


def task(priority=0, seconds=100, **needed):
    return Task(needs=needs(**needed), priority=priority, about="", seconds=seconds, method="train", arguments=tuple)


def scheduler_with(memories, *works):
    scheduler = Scheduler()
    for number, memory in enumerate(memories):
        scheduler.worker_joined(number, "node", Description("card", memory, {}))
    for work in works:
        scheduler.add(work)
    return scheduler


def assigned(scheduler):
    """What the scheduler hands out, if every model loads at once."""
    work = []
    while assignments := list(scheduler.assign()):
        for assignment in assignments:
            if assignment.loads and isinstance(assignment.work, SweepQueue):
                scheduler.load_done(assignment)
            else:
                work.append(assignment)
    return work


def all_wrong(stage, visit):
    zeros = np.zeros(visit.pairs)
    rubric = stage.samples[stage.columns[visit.input][0]].rubric
    return Answers(visit.input, "", visit.all_cells, {rubric: zeros}, pa.nulls(visit.pairs))


def run(stage, writer, reply, workers=1):
    """Return the sweep, and each unit in the order in which it ended."""
    with writer.read() as connection:
        sweep = answers.StoredStage(stage, connection, writer).sweep()
    scheduler = scheduler_with([GB] * workers, queue_of(sweep))
    rows = {cell.key: row for row, cell in enumerate(stage.cells)}

    def answer(visit):
        rubric = stage.samples[stage.columns[visit.input][0]].rubric
        replies = [reply(rows[cell], rubric.golds[0]) for cell in visit.all_cells.tolist()]
        return answers.store(writer, visit.input, "", visit.all_cells, tabulate([replies]), {rubric})

    running = assigned(scheduler)
    ended = []
    while running:
        unit = running.pop(0)
        ended.append(unit)
        scheduler.unit_done(unit, [answer(visit) for visit in unit.visits], seconds=1.0)
        running += assigned(scheduler)
    return sweep, ended


def test_a_cell_gains_nothing_by_failing_and_is_retried_even_if_it_has_lost(project, stage):
    with writing(project.warehouse) as writer:
        sweep, _ = run(stage, writer, lambda row, gold: Reply(error="no") if row in (1, 3) else Reply(gold))
        assert sweep.winners()[0] == stage.cells[2]
        sweep, _ = run(stage, writer, lambda row, gold: Reply(gold))
        assert sweep.winners()[0] == stage.cells[1]
        assert run(stage, writer, None)[1] == []
    assert project.count("stored.unanswered") == 0


def test_no_cell_is_chosen_from_a_group_whose_answers_all_failed(project, stage):
    with writing(project.warehouse) as writer:
        sweep, _ = run(stage, writer, lambda row, gold: Reply(error="no") if 1 <= row <= 6 else Reply(gold))
    assert sweep.winners() == [None, stage.cells[7]]


def test_a_sweep_is_under_way_from_its_first_unit(project, stage):
    with writing(project.warehouse) as writer, writer.read() as connection:
        sweep = answers.StoredStage(stage, connection, writer).sweep()
    scheduler = scheduler_with([GB], queue_of(sweep))
    assert scheduler.sweeps_under_way == []
    units = assigned(scheduler)
    assert scheduler.sweeps_under_way == [sweep]
    for unit in units:
        scheduler.unit_done(unit, [all_wrong(stage, visit) for visit in unit.visits], seconds=1.0)
    assert scheduler.sweeps_under_way == [sweep]


def test_every_worker_gets_work_and_samples_go_back_to_the_one_that_saw_them(project, stage):
    with writing(project.warehouse) as writer:
        _, units = run(stage, writer, lambda row, gold: Reply(gold if row % 6 == 4 else "?"), workers=3)
    assert {unit.worker.number for unit in units} == {0, 1, 2}
    last_worker = {}
    stayed = []
    for unit in units:
        inputs = [visit.input for visit in unit.visits]
        stayed += [last_worker[input] is unit.worker for input in inputs if input in last_worker]
        last_worker |= dict.fromkeys(inputs, unit.worker)
    assert sum(stayed) > 0.6 * len(stayed) > 0


def test_the_questions_on_an_image_go_to_one_worker_with_the_same_cells_in_each_unit(project):
    rows = (f"{n % 4}.png,Question {n}?,1,train\n" for n in range(16))
    (project.folder / "many.csv").write_text("image,question,answer,split\n" + "".join(rows) + "9.png,Last?,1,test\n")
    changes = ["datasets.mine.file=many.csv", f"studies.main.alphas={[*range(1, 21)]}"]
    stage = make_plan(project.job, Hardware({"cpu": False}), Options(changes=changes)).stages[0]
    scheduler = scheduler_with([GB] * 2, queue_of(TuningSweep(stage), guess=10))
    units = assigned(scheduler)
    assert len(units) == 4
    workers = {}
    for unit in units:
        [image] = {stage.images[visit.input] for visit in unit.visits}
        assert workers.setdefault(image, unit.worker) is unit.worker
        assert len(unit.visits) == 4
        assert len({tuple(visit.all_cells) for visit in unit.visits}) == 1


def test_an_idle_worker_leaves_a_few_pairs_to_the_worker_that_has_seen_their_image(stage):
    queue = queue_of(TuningSweep(replace(stage, samples=stage.samples[:1], search="guided")))
    scheduler = scheduler_with([GB] * 2, queue)
    [first] = assigned(scheduler)
    scheduler.unit_done(first, [all_wrong(stage, visit) for visit in first.visits], 1.0)
    scheduler.workers = dict(reversed(scheduler.workers.items()))
    scheduler.workers[1].model = first.worker.model
    assert {unit.worker for unit in scheduler.assign()} == {first.worker}


def test_margins_come_back_from_the_warehouse_and_a_finished_guided_search_plans_nothing(project):
    rows = (f"Question {n}?,{n % 3},{'train' if n else 'test'}\n" for n in range(61))
    (project.folder / "many.csv").write_text("question,answer,split\n" + "".join(rows))
    changes = ["datasets.mine.file=many.csv", "studies.main.targets=text", "studies.main.search=guided"]
    plan = make_plan(project.job, Hardware({"cpu": False}), Options(changes=changes))
    stage = plan.stages[0]

    def reply(row, gold):
        said = gold if row == 4 or gold == "0" else "9"
        return Reply(said, logprobs={str(n): -0.5 if str(n) == said else -3.0 for n in range(10)})

    with writing(project.warehouse) as writer:
        sweep, _ = run(stage, writer, reply)
        again, units = run(stage, writer, None)
        with writer.read() as connection:
            [(_, count), _] = DryRun(plan, connection, ArtifactStore(writer.folder, connection)).stages
    assert sweep.winners() == again.winners() == [stage.cells[4]]
    assert (units, count.to_run) == ([], 0)
    assert count.stored < 0.6 * count.requested
    assert sweep.board.margin[0, :3].tolist() == [-2.5, -2.5, 2.5]
    assert sweep.board.contrast[0].tolist() == [1, 9]
    np.testing.assert_array_equal(again.board.margin, sweep.board.margin)
    np.testing.assert_array_equal(again.board.contrast, sweep.board.contrast)


def test_a_plan_expects_a_guided_search_to_run_more_pairs_on_free_text(project):
    changes = ["datasets.mine.file=many.csv", "studies.main.search=guided", f"studies.main.alphas={[*range(1, 40)]}"]

    def expected(answer):
        rows = (f"Question {n}?,{answer},{'train' if n else 'test'}\n" for n in range(200))
        (project.folder / "many.csv").write_text("question,answer,split\n" + "".join(rows))
        options = Options(changes=[*changes, "datasets.mine.metric=exact", "studies.main.targets=text"])
        plan = make_plan(project.job, Hardware({"cpu": False}), options)
        with writing(project.warehouse) as writer, writer.read() as connection:
            [(_, count), _] = DryRun(plan, connection, ArtifactStore(writer.folder, connection)).stages
        return count.expected

    assert expected("a red ball") > 2 * expected("yes")


@pytest.mark.parametrize("pace", [0.5, 300])
def test_units_stay_under_half_a_minute_and_a_slow_worker_holds_nobody_up(project, pace):
    rows = (f"Question {n}?,1,{'train' if n else 'test'}\n" for n in range(int(10 * pace) + 20))
    (project.folder / "many.csv").write_text("question,answer,split\n" + "".join(rows))
    changes = ["datasets.mine.file=many.csv", "studies.main.targets=text", f"studies.main.alphas={[*range(60)]}"]
    stage = make_plan(project.job, Hardware({"cpu": False}), Options(changes=changes)).stages[0]
    queue = queue_of(TuningSweep(stage), guess=pace / 2)
    scheduler = scheduler_with([GB] * 8, queue)
    free_at = [0.0] * 8
    running = []
    lengths = []
    now = 0.0
    while not queue.is_over:  # on a simulated clock
        for unit in assigned(scheduler):
            number = unit.worker.number
            lengths.append(unit.cost / pace * (1 if number else 5))
            free_at[number] = max(free_at[number], now) + lengths[-1]
            heapq.heappush(running, (free_at[number], len(lengths), unit, lengths[-1]))
        now, _, unit, seconds = heapq.heappop(running)
        scheduler.unit_done(unit, [all_wrong(stage, visit) for visit in unit.visits], seconds)
    assert sum(lengths) / 8 > 0.9 * now
    assert max(lengths) < 30 or pace < 1  # There, one first visit takes longer.


def test_an_earlier_study_goes_before_an_adapter_that_was_asked_for_first(stage):
    adapter = task(priority=1, model="trainer")
    queue = queue_of(TuningSweep(stage))
    assert {assignment.work for assignment in scheduler_with([GB], adapter, queue).assign()} == {queue}


def test_between_the_rounds_of_a_long_search_a_worker_keeps_its_model(stage):
    sweep = TuningSweep(replace(stage, samples=stage.samples[:1], search="guided"))
    queue = queue_of(sweep, guess=0.01)
    scheduler = scheduler_with([GB] * 2, queue, task(priority=1, model="trainer"))
    for worker in scheduler.workers.values():
        worker.model = "m"
    assert [assignment.work for assignment in scheduler.assign()] == [queue]


@pytest.mark.parametrize(("holds_a_backbone", "guess"), [(True, 100), (False, 8)])
def test_an_idle_worker_helps_once_its_vectors_are_made_or_if_the_images_will_take_long(stage, holds_a_backbone, guess):
    queue = queue_of(TuningSweep(replace(stage, groups=())), guess)
    scheduler = scheduler_with([GB] * 2, queue)
    scheduler.workers[0].model = "m"
    scheduler.workers[1].model = stage.subject.backbone if holds_a_backbone else "another"
    assert {unit.worker.number for unit in assigned(scheduler)} == {0, 1}


def test_no_pairs_wait_behind_a_worker_that_is_loading(stage):
    queue = queue_of(TuningSweep(stage), guess=0.01)
    scheduler = scheduler_with([GB] * 2, queue)
    scheduler.workers[0].model = "m"
    given = {(each.worker.number, each.loads, each.pairs > 0) for each in scheduler.assign()}
    assert given == {(0, False, True), (1, True, False)}


def test_a_model_that_brings_down_every_worker_that_loads_it_fails_alone(stage):
    queue = queue_of(TuningSweep(stage))
    other = task(priority=1, model="other")
    scheduler = scheduler_with([], queue, other)
    for number in range(6):
        scheduler.worker_joined(number, "node", Description("card", GB, {}))
        [load] = scheduler.assign()
        scheduler.worker_left(number)
        scheduler.lost(load, "it ended", was_running=True)
    assert queue.failure == "6 workers in a row were lost on its model, the last because it ended"
    assert scheduler.waiting == [other]


def test_short_tasks_are_left_to_one_worker_while_the_others_begin_the_longest_of_the_next():
    vectors = [task(seconds=2, model="backbone") for _ in range(4)]
    adapters = [task(priority=1, seconds=seconds, model="trainer") for seconds in (100, 300, 200)]
    scheduler = scheduler_with([GB] * 3, *vectors, *adapters)
    assert [assignment.seconds for assignment in scheduler.assign()] == [2, 300, 200]


def test_workers_spread_over_models_in_proportion_to_the_work_left():
    tasks = [task(model="large") for _ in range(30)] + [task(model="small") for _ in range(10)]
    models = [assignment.work.needs.model for assignment in scheduler_with([GB] * 8, *tasks).assign()]
    assert sorted(models) == ["large"] * 6 + ["small"] * 2


def test_a_worker_uses_the_model_that_it_has_just_loaded_before_it_leaves_for_more_urgent_work():
    scheduler = scheduler_with([GB], *(task(priority=1, seconds=30, model="loaded") for _ in range(10)))
    [running] = scheduler.assign()
    scheduler.add(task(model="urgent"))
    models = []
    for _ in range(4):
        models.append(running.work.needs.model)
        scheduler.task_done(running, None)
        [running] = scheduler.assign()
    assert models == ["loaded"] * 3 + ["urgent"]


def test_a_long_task_begins_at_once_if_waiting_for_its_model_to_be_free_would_end_the_job_later():
    tasks = [task(seconds=300, model="large") for _ in range(2)] + [task(seconds=100, model="small") for _ in range(9)]
    models = [assignment.work.needs.model for assignment in scheduler_with([GB] * 3, *tasks).assign()]
    assert sorted(models) == ["large", "large", "small"]


def test_two_studies_on_one_split_share_each_visit_and_no_pair_runs_twice(stage):
    first = replace(stage, groups=stage.groups[:1], search="full")
    second = replace(stage, search="full")
    queues = [queue_of(TuningSweep(first), guess=99), queue_of(TuningSweep(second), guess=99, priority=1)]
    scheduler = scheduler_with([GB], *queues)
    visits = []
    while not all(queue.is_over for queue in queues):
        for unit in assigned(scheduler):
            visits += unit.visits
            scheduler.unit_done(unit, [all_wrong(stage, visit) for visit in unit.visits], 1.0)
    assert [visit.pairs for visit in visits] == [len(stage.cells)] * len(stage.samples)


@pytest.mark.parametrize("split", ["train", "test"])
def test_what_is_left_counts_a_pair_once_if_it_was_sent_before_its_stage_began(stage, split):
    stage = replace(stage, search="full", split=split, groups=[group[:1] for group in stage.groups])
    sweep_class = PairedSweep if split == "test" else TuningSweep
    baseline = queue_of(sweep_class(replace(stage, groups=())))
    scheduler = scheduler_with([GB], baseline)
    units = assigned(scheduler)
    scheduler.withdraw(baseline)
    scheduler.add(queue_of(sweep_class(stage)))
    left = len(stage.cells) * len(stage.samples)
    while units:
        assert scheduler.pairs_left == left
        unit = units.pop(0)
        runtime = unit.worker.description.runtime(stage.subject.setup.engine)
        scheduler.unit_done(unit, [replace(all_wrong(stage, visit), runtime=runtime) for visit in unit.visits], 1.0)
        left -= unit.pairs
        assert scheduler.pairs_left == left
        units += assigned(scheduler)
    assert left == 0


def test_work_goes_only_to_a_card_that_can_hold_it_and_fails_alone_if_none_can():
    fitting = task(model="fitting", memory=30 * GB)
    huge = task(model="huge", memory=90 * GB)
    scheduler = scheduler_with([10 * GB, 80 * GB], huge, fitting)
    assert [(each.work, each.worker.number) for each in scheduler.assign()] == [(fitting, 1)]
    scheduler.give_up_what_cannot_run()
    assert huge.failure == "huge needs 90.0 GB, but no GPU has over 80.0 GB free"
    assert not fitting.is_over


def test_work_that_runs_out_of_memory_moves_to_a_larger_card_and_then_fails():
    adapter = task()
    scheduler = scheduler_with([40 * GB, 40 * GB, 80 * GB], adapter)
    for number, memory in [(0, 40 * GB), (2, 80 * GB)]:
        [assignment] = scheduler.assign()
        assert assignment.worker.number == number
        scheduler.ran_out_of_memory(assignment, "", memory)
    assert adapter.failure == "it ran out of memory"
