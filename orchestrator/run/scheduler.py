"""Decide what each worker runs next. The scheduler is told of events and returns assignments; it never waits."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.run import urgency
from orchestrator.run.prefetch import Download, NodeFiles
from orchestrator.run.sweep import Answers, Sweep
from orchestrator.run.units import STRIKES, ModelQueues, struck_out
from orchestrator.run.work import Assignment, SweepQueue, Task, Work, WorkerState
from workers.worker import UNLIMITED, Description

UNITS_IN_FLIGHT = 2  # for each worker, so that the next is there when one ends


class Scheduler:
    def __init__(self) -> None:
        self.workers: dict[int, WorkerState] = {}
        self.waiting: list[Work] = []  # unfinished sweeps, and tasks that no worker has, the most urgent first
        self.models: dict[object, ModelQueues] = defaultdict(ModelQueues)
        self.files = NodeFiles()
        self.losses: Counter[object] = Counter()  # of workers, by model, since a load or a task of its last succeeded
        self.loads = 0  # of models, by all workers together

    # Events from the studies

    def add(self, work: Work) -> None:
        if isinstance(work, SweepQueue):
            self.models[work.needs.model].queues.append(work)
        self.waiting.append(work)
        self.waiting.sort(key=lambda work: work.rank)
        if isinstance(work, SweepQueue):
            self._finish_if_complete(work)

    def withdraw(self, queue: SweepQueue) -> None:
        """Hand out no more of a sweep. What is in flight still counts for any other sweep that asks for it."""
        if not queue.is_over:
            self._remove(queue)
            queue.is_done = True

    def abandon(self, sweep: Sweep, reason: str) -> None:
        """Give up a sweep whose replies cannot be scored."""
        for queue in self.queues:
            if queue.sweep is sweep:
                self._fail(queue, reason)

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

    def load_done(self, load: Assignment) -> None:
        self._land(load)
        del self.losses[load.work.needs.model]

    def unit_done(self, unit: Assignment, answers: Sequence[Answers], seconds: float | None) -> None:
        """`seconds` is None if the unit failed before it reached the worker."""
        model = self.models[unit.work.needs.model]
        for answer in answers:
            for queue in model.asking(answer.input):
                queue.record(answer)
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
        del self.losses[task.needs.model]
        task.result = result
        task.is_done = True

    def lost(self, assignment: Assignment, reason: str, was_running: bool) -> None:
        """Queue again what a lost worker was given. Only what it was running can be the cause."""
        self._give_back(assignment)
        if not was_running:
            return
        work = assignment.work
        if assignment.visits:
            model = self.models[work.needs.model]
            model.strikes.update(visit.input for visit in assignment.visits)
            model.last_loss = reason
        else:
            self._count_strike(work, reason)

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
    def units_in_flight(self) -> list[Assignment]:
        return [each for worker in self.workers.values() for each in worker.assignments if each.visits]

    @property
    def sweeps_under_way(self) -> list[Sweep]:
        """Those that workers have begun to answer, the most urgent first."""
        running = {unit.work for unit in self.units_in_flight}
        return [queue.sweep for queue in self.queues if queue.paces or queue in running]

    @property
    def pairs_left(self) -> int:
        """About how many, in the sweeps that have begun."""
        in_flight = sum(unit.pairs for unit in self.units_in_flight)
        return in_flight + sum(self.models[queue.needs.model].unsent(queue) for queue in self.queues)

    @property
    def work_left(self) -> float:
        """The seconds that a typical device would take over those pairs."""
        in_flight = sum(unit.estimate for unit in self.units_in_flight)
        seconds = in_flight * (1 - 0.5 / UNITS_IN_FLIGHT)  # Each worker is about halfway through a unit.
        for queue in self.queues:
            model = self.models[queue.needs.model]
            images = queue.sweep.stage.images
            unseen = {images[input] for input in queue.pending} - model.home.keys()
            seconds += (model.unsent(queue) + queue.visit_cost * len(unseen)) / queue.guess
        return seconds

    def downloads(self) -> list[Download]:
        """Start the most urgent download on each node that has none under way."""
        return self.files.start((work.needs, self._fitting(work)) for work in self.waiting if work.needs.downloads)

    def assign(self) -> Iterator[Assignment]:
        """Hand out all the work that there is room for. Workers that are idle and hold a model choose first."""
        by_model = sorted(self.workers.values(), key=lambda worker: worker.model is None)
        for load in range(UNITS_IN_FLIGHT):
            for may_load in (False, True):
                for worker in by_model:
                    assignment = self._next_for(worker, may_load) if len(worker.assignments) == load else None
                    if assignment:
                        worker.assignments.append(assignment)
                        yield assignment

    # Choosing

    def _next_for(self, worker: WorkerState, may_load: bool) -> Assignment | None:
        if worker.assignments and (may_load or worker.is_loading):
            return None
        for work in self._in_order_for(worker):
            if work.needs.model != worker.model:
                return self._load(work, worker) if may_load else None
            if worker.assignments and not (isinstance(work, SweepQueue) and work.pending):
                return None  # A search guesses ahead of its answers only to spare a worker from idling.
            assignment = self._unit(work, worker) if isinstance(work, SweepQueue) else self._task(work, worker)
            if assignment or worker.assignments:
                return assignment
        return None

    def _in_order_for(self, worker: WorkerState) -> Iterator[Work]:
        """Yield the work that a worker could take, the most urgent first."""
        if all(work.is_exhausted for work in self.waiting):
            return
        others = [other for other in self.workers.values() if other is not worker]
        possible = [work for work in self.waiting if work.fits(worker) and self.files.has(worker.node, work.needs)]
        yield from (work for work in urgency.in_order(possible, worker, others) if not work.is_exhausted)

    def _load(self, work: Work, worker: WorkerState) -> Assignment:
        """A worker gets none of a sweep's pairs until it has loaded, since a search's round would wait for them."""
        self._unload(worker)
        worker.model = work.needs.model
        self.loads += 1
        if isinstance(work, Task):
            return replace(self._task(work, worker), loads=True)
        return Assignment(work, worker, seconds=0, loads=True)

    def _unit(self, queue: SweepQueue, worker: WorkerState) -> Assignment | None:
        model = self.models[queue.needs.model]
        peers = [
            other for other in self.workers.values() if other is worker or other.model in (queue.needs.model, None)
        ]
        share = queue.pace(worker) / sum(map(queue.pace, peers))
        # Near the end, a sample that waited behind another could be done sooner by whoever is free first.
        if worker.assignments and len(queue.pending) * share < 1 and len(peers) > UNITS_IN_FLIGHT:
            return None
        queue.refill()
        visits, cost = model.cut(queue, worker, share)
        if not visits and not queue.pending:  # Other sweeps had asked for all that it had left.
            self._finish_if_complete(queue)
            return None if queue.is_over or queue.is_exhausted else self._unit(queue, worker)
        if not visits:
            return None
        seconds = cost / queue.pace(worker)
        worker.busy_seconds += seconds
        return Assignment(queue, worker, seconds, visits=tuple(visits), cost=cost)

    def _task(self, task: Work, worker: WorkerState) -> Assignment:
        self.waiting.remove(task)
        worker.busy_seconds += task.seconds_left
        return Assignment(task, worker, task.seconds_left)

    # Bookkeeping

    def _unload(self, worker: WorkerState) -> None:
        self.models[worker.model].forget(worker)
        worker.model = None
        worker.busy_seconds = 0.0

    def _land(self, assignment: Assignment) -> set[SweepQueue]:
        assignment.worker.assignments.remove(assignment)
        return self.models[assignment.work.needs.model].land(assignment.visits)

    def _give_back(self, assignment: Assignment) -> None:
        self._land(assignment)
        self.models[assignment.work.needs.model].release(assignment.visits)
        if isinstance(assignment.work, Task):
            self.add(assignment.work)

    def _count_strike(self, work: Work, reason: str) -> None:
        """Note that a worker was lost on a task, or on loading a sweep's model."""
        model = work.needs.model
        self.losses[model] += 1
        if self.losses[model] >= 2 * STRIKES:  # The model is the trouble, and not one task.
            for other in [other for other in self.waiting if other.needs.model == model]:
                self._fail(other, f"{2 * STRIKES} workers in a row were lost on its model, the last because {reason}")
        elif isinstance(work, Task):
            work.strikes += 1
            if work.strikes == STRIKES:
                self._fail(work, struck_out(reason))

    def _finish_if_complete(self, queue: SweepQueue) -> None:
        if queue.pending or queue.sweep.awaits_answers():
            return
        queue.refill()
        if not queue.pending:
            self.withdraw(queue)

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
