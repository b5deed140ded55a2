"""Send the scheduler's assignments to the workers, and tell it what became of them."""

import asyncio
import time
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import pyarrow as pa

from orchestrator.cluster.nodes import Cluster
from orchestrator.cluster.placement import Resources
from orchestrator.cluster.pool import Call, Lost, WorkerPool
from orchestrator.cluster.transfers import Downloaders
from orchestrator.run import cost
from orchestrator.run.artifacts import CellEdit, request_for
from orchestrator.run.coordinator import Coordinator
from orchestrator.run.prefetch import Download
from orchestrator.run.progress import Tally, WorkerTally
from orchestrator.run.sweep import Sweep
from orchestrator.run.work import Assignment, SweepQueue, Task, Visit
from steering.errors import InputError, SampleError
from workers.engine import Reply, Request
from workers.worker import Description, OutOfMemory, Result, tabulate


class Dispatcher:
    def __init__(self, coordinator: Coordinator, cluster: Cluster, tasks: asyncio.TaskGroup) -> None:
        self.coordinator = coordinator
        self.scheduler = coordinator.scheduler
        self.tasks = tasks
        self.say = cluster.say
        self.tally = Tally()
        self.trained = 0.0  # in estimated seconds
        self.finished = asyncio.Event()
        self.edits: dict[int, CellEdit] = {}  # by cell key
        self.prepared: WeakSet[Sweep] = WeakSet()  # whose cells are in `edits`

        plan = coordinator.plan
        self.memories = {str(load): load.gpu_bytes for load in plan.loads if plan.device == "cuda"}
        setups = [stage.subject.setup for stage in plan.stages]
        resources = Resources(
            gpus=max((setup.devices for setup in setups), default=1) if plan.device == "cuda" else 0,
            weight_bytes=max((setup.checkpoint.weight_bytes(setup.dtype) for setup in setups), default=0),
            workers=cluster.workers,
            least_gpu_bytes=min((setup.gpu_bytes for setup in setups), default=0),
            most_gpu_bytes=max(self.memories.values(), default=0),
        )
        self.pool = WorkerPool(cluster, plan.name, resources, self)
        self.downloaders = Downloaders(cluster)
        self.maintaining: asyncio.Task[None] | None = None  # Workers start when they are first needed.

    def step(self) -> None:
        """Let the studies go on, and then hand out whatever the scheduler assigns. Every event ends with this."""
        routines = self.coordinator.routines
        while not self.finished.is_set():
            routines.advance()
            if not routines.unfinished:
                self.finished.set()
                return
            if self.scheduler.waiting and not self.maintaining:
                self.maintaining = self.tasks.create_task(self.pool.maintain())
            for download in self.scheduler.downloads():
                self.tasks.create_task(self._download(download))
            for assignment in self.scheduler.assign():
                self.tasks.create_task(self._run(assignment))
            if not routines.can_advance:  # Otherwise a sweep turned out to be complete just now.
                return

    def worker_joined(self, number: int, node: str, description: Description) -> None:
        self.scheduler.worker_joined(number, node, description)
        self.tally.workers[number] = WorkerTally()
        too_large = [
            f"{name} ({size / 1e9:.1f} GB)" for name, size in self.memories.items() if size > description.memory
        ]
        if too_large:
            free = f"{description.memory / 1e9:.1f} GB free"
            self.say(
                f"Worker {number} has {free} on its {description.device}, so it is left out of {', '.join(too_large)}"
            )
        self.step()

    def worker_measured(self, number: int, description: Description) -> None:
        self.scheduler.worker_measured(number, description.memory)
        self.step()

    def worker_left(self, number: int) -> None:
        self.scheduler.worker_left(number)
        del self.tally.workers[number]
        self.step()

    def pool_is_steady(self) -> None:
        self.scheduler.give_up_what_cannot_run()
        self.step()

    async def _download(self, download: Download) -> None:
        failure = await self.downloaders.download(download.node, download.files)
        self.scheduler.download_ended(download, failure)
        self.step()

    async def _run(self, assignment: Assignment) -> None:
        try:
            if isinstance(assignment.work, Task):
                await self._run_task(assignment, assignment.work)
            elif isinstance(assignment.work, SweepQueue) and assignment.loads:
                await self._load(assignment, assignment.work)
            elif isinstance(assignment.work, SweepQueue):
                await self._run_unit(assignment, assignment.work)
        except Lost as lost:
            self.scheduler.lost(assignment, lost.reason, lost.was_running)
            self.tally.retried += assignment.pairs if lost.was_running else 0
        except _Refused as refused:
            self.scheduler.failed(assignment, str(refused))
        except _TooSmall as too_small:
            self.say(f"Worker {assignment.worker.number} ran out of memory on {assignment.work.needs.name}")
            self.scheduler.ran_out_of_memory(assignment, too_small.report.reason, too_small.report.memory)
        self.step()

    async def _call(
        self, assignment: Assignment, about: str, extra: float, method: str, arguments: Callable[[], tuple[Any, ...]]
    ) -> Any:
        """`extra` is how many seconds the call may take besides its estimate."""
        load_seconds = assignment.work.needs.load_seconds if assignment.loads else 0
        allowance = cost.allowance(assignment.seconds, load_seconds) + extra
        worker = self._tally_of(assignment)
        worker.doing = about
        note = f"{worker}. The whole job: {self.tally}"
        try:
            result = await self.pool.call(assignment.worker.number, Call(method, arguments(), about, note, allowance))
        except (InputError, SampleError) as error:
            raise _Refused(error) from error
        if isinstance(result, OutOfMemory):
            raise _TooSmall(result)
        return result

    def _tally_of(self, assignment: Assignment) -> WorkerTally:
        """Its worker may have left by now."""
        return self.tally.workers.get(assignment.worker.number, WorkerTally())

    async def _run_task(self, assignment: Assignment, task: Task) -> None:
        if assignment.loads or task.method == "train":  # A backbone's many extractions get one line.
            self.say(task.about)
        began = time.monotonic()
        result = await self._call(assignment, task.about, 0, task.method, task.arguments)
        if task.method == "train":
            self.trained += assignment.estimate
            self.tally.work.add(assignment.estimate, time.monotonic() - began)
        self.scheduler.task_done(assignment, result)

    async def _load(self, load: Assignment, queue: SweepQueue) -> None:
        subject = queue.sweep.stage.subject
        await self._call(load, f"load {subject.name}", 0, "load", lambda: (subject.setup,))
        self.scheduler.load_done(load)

    async def _run_unit(self, unit: Assignment, queue: SweepQueue) -> None:
        replies: dict[int, pa.Table] = {}  # by input
        requests = []
        for visit in unit.visits:
            try:
                requests.append(self._request(visit))
            except SampleError as error:
                replies[visit.input] = tabulate([[Reply(error=str(error))] * visit.pairs])

        seconds = None
        if requests:
            stage = queue.sweep.stage
            setup = stage.subject.setup
            compiling = cost.compile_allowance(setup, unit.worker.busy_seconds)
            about = f"answer {stage} for {stage.study}"
            result: Result = await self._call(unit, about, compiling, "answer", lambda: (setup, requests))
            seconds = result.seconds
            start = 0
            for request in requests:
                replies[request.key] = result.replies.slice(start, len(request.edits))
                start += len(request.edits)

        await self.coordinator.judge(unit, replies)
        answers = [self.coordinator.store(unit, visit, replies[visit.input]) for visit in unit.visits]
        self.scheduler.unit_done(unit, answers, seconds)
        for tally in (self.tally, self._tally_of(unit)):
            tally.failed += sum(table["reply"].null_count for table in replies.values())
            tally.pairs.add(unit.pairs, seconds or 0)
        self.tally.work.add(unit.estimate, seconds or 0)

    def _request(self, visit: Visit) -> Request:
        if visit.given_up:
            raise SampleError(visit.given_up)
        for sweep in visit.cells:
            self._prepare(sweep)
        return request_for(visit.sample, map(self.edits.get, visit.all_cells.tolist()))

    def _prepare(self, sweep: Sweep) -> None:
        if sweep not in self.prepared:
            self.prepared.add(sweep)
            new = [cell for cell in sweep.stage.cells if cell.key not in self.edits]
            self.edits |= {cell.key: self.coordinator.maker.store.edit(cell) for cell in new}


class _Refused(Exception):
    """The work would fail in the same way on any worker."""


class _TooSmall(Exception):
    def __init__(self, report: OutOfMemory) -> None:
        self.report = report
