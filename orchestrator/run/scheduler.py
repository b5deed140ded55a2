"""Decide what each worker runs next. The scheduler is told of events and returns assignments; it never waits."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from orchestrator.run.prefetch import Download, NodeFiles
from orchestrator.run.sweep import Answers, Sweep
from orchestrator.run.units import STRIKES, ModelQueues, struck_out
from orchestrator.run.work import Assignment, Needs, SweepQueue, Task, Work, WorkerState
from workers.worker import UNLIMITED, Description

UNITS_IN_FLIGHT = 2  # for each worker, so that the next is there when one ends
WORTH_A_LOAD = 2  # A worker changes model only to save this many times the load, since estimates are rough.


class Scheduler:
    def __init__(self) -> None:
        self.workers: dict[int, WorkerState] = {}
        self.waiting: list[Work] = []  # unfinished sweeps, and tasks that no worker has, the most urgent first
        self.models: dict[object, ModelQueues] = defaultdict(ModelQueues)
        self.files = NodeFiles()
        self.expected: dict[Needs, int] = {}  # with the priority of the work that is to come
        self.task_losses: Counter[object] = Counter()  # by model, since a task of its last succeeded
        self.pairs_in_flight = 0
        self.work_in_flight = 0.0  # of units, in the seconds that a typical device would take
        self.loads = 0  # of models, by all workers together

    # Events from the studies

    def add(self, work: Work) -> None:
        if isinstance(work, SweepQueue):
            self.models[work.needs.model].queues.append(work)
        self.waiting.append(work)
        self.waiting.sort(key=lambda work: work.priority)
        if isinstance(work, SweepQueue):
            self._finish_if_complete(work)

    def expect(self, needs: Needs, priority: int) -> None:
        """Have a model downloaded ahead of the work that will need it."""
        self.expected.setdefault(needs, priority)

    # Events from the cluster

    def worker_joined(self, number: int, node: str, description: Description) -> None:
        self.workers[number] = WorkerState(number, node, description, description.memory)

    def worker_measured(self, number: int, memory: int) -> None:
        worker = self.workers[number]
        worker.memory = max(worker.memory, memory)  # Its own model may be taking up the difference.

    def worker_left(self, number: int) -> None:
        self._unload(self.workers.pop(number))

    def download_ended(self, download: Download, failure: str | None) -> None:
        self.files.finish(download, failure)

    def unit_done(self, unit: Assignment, answers: Sequence[Answers], seconds: float | None) -> None:
        """`seconds` is None if the unit failed before it reached the worker."""
        model = self.models[unit.work.needs.model]
        for answer in answers:
            for queue in model.asking(answer.input):
                queue.sweep.record(answer)
        if seconds is not None and isinstance(unit.work, SweepQueue):
            unit.work.learn(unit.worker, unit.cost, seconds)
            for visit in unit.visits:
                del model.strikes[visit.input]
        for queue in self._land(unit):
            self._finish_if_complete(queue)

    def task_done(self, assignment: Assignment, result: Any) -> None:
        task = assignment.work
        assert isinstance(task, Task)
        self._land(assignment)
        del self.task_losses[task.needs.model]
        task.result = result
        task.is_done = True

    def lost(self, assignment: Assignment, reason: str, was_running: bool) -> None:
        """Queue again what a lost worker was given. Only what it was running can be the cause."""
        self._give_back(assignment)
        if not was_running:
            return
        work = assignment.work
        if isinstance(work, Task):
            self._count_strike(work, reason)
        else:
            model = self.models[work.needs.model]
            model.strikes.update(visit.input for visit in assignment.visits)
            model.last_loss = reason

    def ran_out_of_memory(self, assignment: Assignment, reason: str, memory: int) -> None:
        """Keep the work for a device with more than this one has free, or fail it if there is none."""
        self._give_back(assignment)
        self._unload(assignment.worker)
        assignment.worker.memory = memory
        work = assignment.work
        work.outgrew = max(work.outgrew, memory)
        if not self._fitting(work):
            self._fail(work, f"it ran out of memory ({reason})" if reason else "it ran out of memory")

    def failed(self, assignment: Assignment, reason: str) -> None:
        """Give up work that would fail in the same way on any worker."""
        self._give_back(assignment)
        self._fail(assignment.work, reason)

    def give_up_what_cannot_run(self) -> None:
        """Fail the work that no worker can take. Call this only once no more workers are expected."""
        for work in list(self.waiting):
            fitting = self._fitting(work)
            failures = [self.files.failure(worker.node, work.needs) for worker in fitting]
            if not fitting:
                self._fail(work, self._too_large(work))
            elif all(failures):
                self._fail(work, str(failures[0]))

    # Questions

    def sweeps_asking(self, model: object, input: int) -> list[Sweep]:
        return [queue.sweep for queue in self.models[model].asking(input)]

    @property
    def queues(self) -> list[SweepQueue]:
        return [work for work in self.waiting if isinstance(work, SweepQueue)]

    @property
    def pairs_left(self) -> int:
        """About how many, in the sweeps that have begun."""
        return self.pairs_in_flight + sum(queue.pending_pairs + queue.unclaimed for queue in self.queues)

    @property
    def work_left(self) -> float:
        """The seconds that a typical device would take over those pairs."""
        seconds = self.work_in_flight * (1 - 0.5 / UNITS_IN_FLIGHT)  # Each worker is about halfway through a unit.
        for queue in self.queues:
            images = queue.sweep.stage.images
            unseen = {images[input] for input in queue.pending} - self.models[queue.needs.model].home.keys()
            seconds += (queue.pending_pairs + queue.unclaimed + queue.visit_cost * len(unseen)) / queue.guess
        return seconds

    def downloads(self) -> list[Download]:
        """Start the most urgent download on each node that has none under way."""
        wanted = [(work.priority, work.needs, self._fitting(work)) for work in self.waiting if work.needs.downloads]
        for needs, priority in self.expected.items():
            workers = [worker for worker in self.workers.values() if worker.memory >= needs.memory]
            wanted.append((priority, needs, workers))
        wanted.sort(key=lambda entry: entry[0])
        return self.files.start((needs, workers) for _, needs, workers in wanted)

    def assign(self) -> Iterator[Assignment]:
        """Hand out all the work that there is room for. Workers that are idle and hold a model choose first."""
        by_model = sorted(self.workers.values(), key=lambda worker: worker.model is None)
        for load in range(UNITS_IN_FLIGHT):
            for may_load in (False, True):
                for worker in by_model:
                    assignment = self._next_for(worker, may_load) if worker.in_flight == load else None
                    if assignment:
                        yield assignment

    # Choosing

    def _next_for(self, worker: WorkerState, may_load: bool) -> Assignment | None:
        if may_load and worker.in_flight:
            return None
        for work in self._in_order_for(worker):
            if work.needs.model != worker.model and not may_load:
                return None
            if worker.in_flight and not (isinstance(work, SweepQueue) and work.pending):
                return None  # A search guesses ahead of its answers only to spare a worker from idling.
            assignment = self._unit(work, worker) if isinstance(work, SweepQueue) else self._task(work, worker)
            if assignment or worker.in_flight:
                return assignment
        return None

    def _in_order_for(self, worker: WorkerState) -> Iterator[Work]:
        """Yield the work that a worker could take, the most urgent first."""
        if all(work.is_exhausted for work in self.waiting):
            return
        holders = Counter(other.model for other in self.workers.values() if other is not worker)
        may_leave = True
        for _, equally_urgent in groupby(list(self.waiting), key=lambda work: work.priority):
            by_model: dict[object, list[Work]] = defaultdict(list)
            for work in equally_urgent:
                if work.fits(worker) and self.files.has(worker.node, work.needs):
                    by_model[work.needs.model].append(work)
            for model in _models_in_order(by_model, holders, worker.model):
                if may_leave or model == worker.model:
                    yield from (work for work in by_model[model] if not work.is_exhausted)
                if model == worker.model and _needs_another(by_model[model], holders[model]):
                    may_leave = False  # A search is between its rounds, and the worker would only have to come back.

    def _unit(self, queue: SweepQueue, worker: WorkerState) -> Assignment | None:
        model = self.models[queue.needs.model]
        peers = [
            other for other in self.workers.values() if other is worker or other.model in (queue.needs.model, None)
        ]
        share = queue.pace(worker) / sum(map(queue.pace, peers))
        # Near the end, a sample that waited behind another could be done sooner by whoever is free first.
        if worker.in_flight and len(queue.pending) * share < 1 and len(peers) > UNITS_IN_FLIGHT:
            return None
        queue.refill()
        visits, cost = model.cut(queue, worker, share)
        if not visits and not queue.pending:  # Other sweeps had asked for all that it had left.
            self._finish_if_complete(queue)
            return None if queue.is_over or queue.is_exhausted else self._unit(queue, worker)
        if not visits:
            return None
        seconds = cost / queue.pace(worker)
        unit = Assignment(queue, worker, self._occupy(worker, queue, seconds), seconds, tuple(visits), cost)
        worker.busy_seconds += seconds
        self.pairs_in_flight += unit.pairs
        self.work_in_flight += unit.estimate
        return unit

    def _task(self, task: Work, worker: WorkerState) -> Assignment:
        self.waiting.remove(task)
        return Assignment(task, worker, self._occupy(worker, task, task.seconds_left), task.seconds_left)

    # Bookkeeping

    def _occupy(self, worker: WorkerState, work: Work, seconds: float) -> bool:
        """Return whether the worker must load the model."""
        worker.in_flight += 1
        worker.queued_seconds += seconds
        if worker.model == work.needs.model:
            return False
        self._unload(worker)
        worker.model = work.needs.model
        self.loads += 1
        return True

    def _unload(self, worker: WorkerState) -> None:
        self.models[worker.model].forget(worker)
        worker.model = None
        worker.busy_seconds = 0.0

    def _land(self, assignment: Assignment) -> set[SweepQueue]:
        assignment.worker.in_flight -= 1
        assignment.worker.queued_seconds -= assignment.seconds
        self.pairs_in_flight -= assignment.pairs
        if assignment.visits:
            self.work_in_flight -= assignment.estimate
        return self.models[assignment.work.needs.model].land(assignment.visits)

    def _give_back(self, assignment: Assignment) -> None:
        self._land(assignment)
        self.models[assignment.work.needs.model].release(assignment.visits)
        if isinstance(assignment.work, Task):
            self.add(assignment.work)

    def _count_strike(self, task: Task, reason: str) -> None:
        task.strikes += 1
        self.task_losses[task.needs.model] += 1
        if self.task_losses[task.needs.model] == 2 * STRIKES:  # The model is the trouble, and not one task.
            for work in [work for work in self.waiting if work.needs.model == task.needs.model]:
                self._fail(work, f"{2 * STRIKES} workers in a row were lost on its model, the last because {reason}")
        elif task.strikes == STRIKES:
            self._fail(task, struck_out(reason))

    def _finish_if_complete(self, queue: SweepQueue) -> None:
        if queue.pending or queue.sweep.awaits_answers():
            return
        queue.refill()
        if not queue.pending:
            self._remove(queue)
            queue.is_done = True

    def _fail(self, work: Work, reason: str) -> None:
        if not work.is_over:
            self._remove(work)
            work.failure = reason

    def _remove(self, work: Work) -> None:
        self.waiting.remove(work)
        if isinstance(work, SweepQueue):
            self.models[work.needs.model].queues.remove(work)

    def _fitting(self, work: Work) -> list[WorkerState]:
        return [worker for worker in self.workers.values() if work.fits(worker)]

    def _too_large(self, work: Work) -> str:
        most = max((worker.memory for worker in self.workers.values()), default=0)
        if work.outgrew or most == UNLIMITED:
            return "it ran out of memory, and no larger device is left"
        return f"{work.needs.name} needs {work.needs.memory / 1e9:.1f} GB, but no GPU has over {most / 1e9:.1f} GB free"


def _needs_another(works: list[Work], holders: int) -> bool:
    """Whether so much is left of one model's work that one more worker would be worth a load."""
    return sum(work.seconds_left for work in works) > holders * WORTH_A_LOAD * works[0].needs.load_seconds


def _models_in_order(by_model: dict[object, list[Work]], holders: Counter[object], own: object) -> list[object]:
    """Order the models of equally urgent work for one worker, leaving out any that it should not load.

    Workers spread over the models in proportion to the work left. `holders` counts the other workers on each.
    """
    left = {model: sum(work.seconds_left for work in works) for model, works in by_model.items()}

    def ends_in(model: object, helpers: int) -> float:
        workers = holders[model] + helpers
        return left[model] / workers if workers else float("inf")

    def penalty(model: object) -> float:
        if own is None:  # It has no model to lose, and nothing else to do.
            return 0.0
        return WORTH_A_LOAD * by_model[model][0].needs.load_seconds

    others = [model for model in by_model if model != own and ends_in(model, helpers=0) >= penalty(model)]
    others.sort(key=lambda model: ends_in(model, helpers=1), reverse=True)
    if own not in by_model:
        return others
    needier = [model for model in others if ends_in(model, helpers=1) > ends_in(own, helpers=0) + penalty(model)]
    return [*needier, own, *(model for model in others if model not in needier)]
