"""Take a plan's experiments through their stages: ask the scheduler for what is lacking, and store what comes back."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import pyarrow as pa

from orchestrator.llm.client import CallError
from orchestrator.llm.grader import Grader, Ungraded
from orchestrator.run import answers, cost, manifest
from orchestrator.run.answers import StoredStage
from orchestrator.run.controls.offsets import fit_bias
from orchestrator.run.controls.side_effects import SideEffects, is_allowed
from orchestrator.run.controls.supplements import Supplements
from orchestrator.run.controls.tasks import SharedTasks
from orchestrator.run.maker import ArtifactMaker
from orchestrator.run.needs import NeedsFinder
from orchestrator.run.routines import Routines
from orchestrator.run.scheduler import Scheduler
from orchestrator.run.sweep import Answers, Sweep
from orchestrator.run.work import Assignment, SweepQueue, Visit
from orchestrator.studies import Experiment, Relations, Steps
from orchestrator.studies.cells import Cell
from orchestrator.studies.plan import Plan
from orchestrator.studies.stage import Choice, Reading, Stage
from steering.metrics import Rubric
from warehouse.writer import Writer, now

AFTER_ARTIFACTS = 0.5  # is added to a study's priority, so that the next study's work is still less urgent
UNJUDGED = "its replies are stored, but the judge gave no grades: {}"
TEST_REPLIES = """
    SELECT input, reply FROM stored.replies JOIN stored.test_runtimes USING (input, runtime)
    WHERE (manifest, study, model, dataset, split, cell) = ($manifest, $study, $model, $dataset, $split, $cell)
"""
ANALYSED = """
    SELECT analysis FROM stored.fits GROUP BY ALL
    HAVING count(variance) = 0
        OR analysis IN (SELECT analysis FROM stored.embeddings INTERSECT SELECT analysis FROM stored.alignments)
"""


class Coordinator:
    """The `Runner` of a real run. It does no waiting of its own, so a simulated clock can drive it too."""

    def __init__(
        self, plan: Plan, writer: Writer, routines: Routines, needs: NeedsFinder, say: Callable[[str], None]
    ) -> None:
        self.plan = plan
        self.writer = writer
        self.routines = routines
        self.needs = needs
        self.say = say
        self.scheduler = Scheduler()
        self.manifest = manifest.declare(plan, writer)
        self.selections = manifest.Selections(self.manifest, writer)
        self.started_at = now()
        self.maker = ArtifactMaker(plan, writer, self.scheduler, routines, needs)
        tasks = SharedTasks(self.scheduler, routines, needs)
        self.side_effects = SideEffects(writer, self.maker.store, tasks)
        self.supplements = Supplements(writer, self.maker.store, tasks)
        self.grader = Grader(plan.spec.judge, writer) if plan.spec.judge else None
        self.judged = self.grader.grades if self.grader else {}
        self.priorities = {study: position for position, study in enumerate(plan.studies)}
        self.omitted: dict[str, None] = {}  # reasons, in the order in which they came up
        self.begun: Counter[tuple[str, ...]] = Counter()  # stages, by place
        self.begun_early: Counter[tuple[str, ...]] = Counter()  # pairs of baselines, by their stage's place
        self.experiments = {experiment: routines.start(experiment.run(self)) for experiment in plan.experiments}

    def sweep(self, stage: Stage) -> Steps[list[Cell]]:
        priority = self.priorities[stage.study]
        if not all(map(self.maker.store.holds, stage.recipes)):
            yield from self._make_artifacts(stage, priority)
        runnable = self._runnable(stage)
        self.maker.store.keep_relative_vectors(runnable.steerings)
        if stage.max_side_effect is not None:
            runnable = yield from self._within_limit(runnable, priority)
        self.begun[stage.place] += 1
        if stage.groups and not runnable.groups:
            return []

        try:
            yield from self._judge_stored(runnable)
        except CallError as error:
            return self._omit_stage(runnable, UNJUDGED.format(error))
        queue = self._enqueue(runnable, priority)
        yield lambda: queue.is_over
        if queue.failure:
            return self._omit_stage(runnable, queue.failure)
        return self._winners(queue.sweep)

    def test(self, stage: Stage, tuning: Stage | None) -> Steps[list[Cell]]:
        priority = self.priorities[stage.study]
        self.routines.start(self._measure_side_effects(stage, priority))
        tested = yield from self.sweep(stage)
        if tested:
            stage = replace(stage, groups=[[cell] for cell in tested])
            for each in filter(None, (tuning, stage)):
                self._complain((yield from self.supplements.complete(each, priority)))
            if tuning:
                fit_bias(tuning, stage, self.manifest, self.writer)
        return tested

    def _measure_side_effects(self, stage: Stage, priority: int) -> Steps[None]:
        yield from self.maker.make(stage.recipes, priority)
        made = [cell for cell in stage.cells[1:] if all(map(self.maker.store.holds, cell.recipes))]
        stage = replace(stage, groups=[made])
        self.maker.store.keep_relative_vectors(stage.steerings)
        self._complain((yield from self.side_effects.measure(stage, priority)))

    def _within_limit(self, stage: Stage, priority: int) -> Steps[Stage]:
        """Leave out the cells whose side effect is too large."""
        failure = yield from self.side_effects.measure(stage, priority)
        groups = []
        for group in stage.groups:
            allowed = [cell for cell in group if is_allowed(cell, stage, self.side_effects.known)]
            if failure or not allowed:
                too_large = f"In {stage.study}, all of a result's cells are above 'max_side_effect'; try smaller alphas"
                self._omit_group(stage, group, failure or too_large)
            else:
                groups.append(allowed)
        return replace(stage, groups=groups)

    def _omit_stage(self, stage: Stage, reason: str) -> list[Cell]:
        for group in stage.groups or [stage.cells]:
            self._omit_group(stage, group, f"{stage.subject.name} could not answer: {reason}")
        return []

    def _judge_stored(self, stage: Stage) -> Steps[None]:
        """Have the judge see the replies that it has missed. Meanwhile another study may store more of them."""
        while self.grader and stage.is_judged:
            with self.writer.read() as connection:
                ungraded = self.grader.ungraded(StoredStage(stage, connection).unscored_replies())
            if not ungraded:
                return
            yield from self.routines.in_background(partial(self.grader.grade, ungraded))

    def _make_artifacts(self, stage: Stage, priority: int) -> Steps[None]:
        """Meanwhile, a worker with nothing more urgent to do loads the model and begins on the baseline."""
        if stage.is_judged:  # Its stored replies must be judged first, or they would run again.
            yield from self.maker.make(stage.recipes, priority)
            return
        baseline = self._enqueue(replace(stage, groups=()), priority + AFTER_ARTIFACTS)
        self.begun_early[stage.place] = baseline.pairs_left
        yield from self.maker.make(stage.recipes, priority)
        self.scheduler.withdraw(baseline)

    def _enqueue(self, stage: Stage, priority: float) -> SweepQueue:
        with self.writer.read() as connection:
            sweep = StoredStage(stage, connection, self.writer, self.judged).sweep()
        needs = self.needs.to_answer(stage.subject.setup)
        pair_seconds, visit_cost = cost.pair_and_visit(stage)
        queue = SweepQueue(needs=needs, priority=priority, sweep=sweep, guess=1 / pair_seconds, visit_cost=visit_cost)
        self.scheduler.add(queue)
        return queue

    def _runnable(self, stage: Stage) -> Stage:
        """Leave out each group that lacks an artifact. A choice from only part of a grid would pass for the whole's."""
        groups = []
        for group in stage.groups:
            reasons = (self.maker.failures.get(recipe.key) for cell in group for recipe in cell.recipes)
            reason = next(filter(None, reasons), None)
            if reason:
                self._omit_group(stage, group, reason)
            else:
                groups.append(group)
        return self.maker.store.without_empty_vectors(replace(stage, groups=groups))

    def _winners(self, sweep: Sweep) -> list[Cell]:
        winners = sweep.winners()
        for group, winner in zip(sweep.stage.groups, winners, strict=True):
            if not winner:
                self._omit_group(sweep.stage, group, f"Every answer on {sweep.stage.split} failed")
        return [winner for winner in winners if winner]

    def read(self, readings: Sequence[Reading]) -> Steps[None]:
        if readings:
            yield from self.maker.make((each.recipe for each in readings), self.priorities[readings[0].study])
        for reading in readings:
            reason = self.maker.failures.get(reading.recipe.key)
            if reason:
                self._omit(vars(reading) | {"method": reading.recipe.method}, reason)

    def _omit_group(self, stage: Stage, group: Sequence[Cell], reason: str) -> None:
        self._omit(stage.labels | group[0].labels | {"params": group[0].fixed_params}, reason)

    def _complain(self, reason: str | None) -> None:
        if reason and reason not in self.omitted:
            self.say(f"{reason}\nThe rest of the job goes on.")
            self.omitted[reason] = None

    def _omit(self, labels: dict[str, Any], reason: str) -> None:
        self._complain(reason)
        run = {"manifest": self.manifest, "started_at": self.started_at}
        self.writer.add_rows("omissions", [labels | run | {"reason": reason}])

    def select(self, stage: Stage, choices: Sequence[Choice]) -> None:
        self.selections.select(stage, choices)

    def replies(self, stage: Stage, cell: Cell) -> list[str] | None:
        place = stage.labels | {"manifest": self.manifest, "cell": cell.key}
        with self.writer.read() as connection:
            said = dict(connection.execute(TEST_REPLIES, place).fetchall())
        if said.keys() != stage.columns.keys():
            return None
        return [said[sample.key] for sample in stage.samples]

    def conclude(self, study: str, key: int, analyse: Callable[[], Relations]) -> Steps[None]:
        with self.writer.read() as connection:
            is_stored = (key,) in connection.sql(ANALYSED).fetchall()
            links = connection.sql("SELECT analysis, manifest, study FROM stored.analyses").fetchall()
        if not is_stored:
            self.say(f"Analysing {study}")
            relations = yield from self.routines.in_background(partial(asyncio.to_thread, analyse))
            for relation, rows in relations.items():
                self.writer.add_rows(relation, [row | {"analysis": key} for row in rows])
        if (key, self.manifest, study) not in links:
            link = {"analysis": key, "manifest": self.manifest, "study": study, "noted_at": now()}
            self.writer.add_rows("analyses", [link])

    def outcome(self, experiment: Experiment) -> Steps[list[Choice]]:
        routine = self.experiments[experiment]
        yield lambda: routine.is_done
        return list(routine.value)

    async def judge(self, unit: Assignment, replies: dict[int, pa.Table]) -> None:
        """Get the grades that a unit's replies, by input, need. Meanwhile another sweep may begin to ask for them."""
        while self.grader:
            ungraded: Ungraded = set()
            for visit in unit.visits:
                rubrics = [rubric for rubric in self._rubrics(unit, visit) if rubric.judging]
                texts = replies[visit.input]["reply"].drop_null().unique().to_pylist() if rubrics else []
                ungraded |= self.grader.ungraded(product(rubrics, texts))
            if not ungraded:
                return
            try:
                await self.grader.grade(ungraded)
            except CallError as error:
                for sweep in {sweep for visit in unit.visits for sweep in self._sweeps(unit, visit)}:
                    if sweep.stage.is_judged:
                        self.scheduler.abandon(sweep, UNJUDGED.format(error))
                return

    def store(self, unit: Assignment, visit: Visit, replies: pa.Table) -> Answers:
        """Store one visit's replies, scored for every sweep that asks about its input."""
        stage = next(iter(visit.cells)).stage
        runtime = unit.worker.description.runtime(stage.subject.setup.engine) if stage.split == "test" else ""
        rubrics = self._rubrics(unit, visit)
        return answers.store(self.writer, visit.input, runtime, visit.all_cells, replies, rubrics, self.judged)

    def _sweeps(self, unit: Assignment, visit: Visit) -> set[Sweep]:
        return {*visit.cells, *self.scheduler.sweeps_asking(unit.work.needs.model, visit.input)}

    def _rubrics(self, unit: Assignment, visit: Visit) -> set[Rubric]:
        stages = [sweep.stage for sweep in self._sweeps(unit, visit)]
        return {stage.samples[column].rubric for stage in stages for column in stage.columns[visit.input]}
