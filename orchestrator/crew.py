"""The workers of a run: start them when first needed, and keep each busy with what the scheduler gives it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from orchestrator.cluster import Cluster
from orchestrator.plan import Plan
from orchestrator.progress import Display, Tally
from orchestrator.scheduler import Chore, Lane, Scheduler, Seat, Unit
from steering.errors import InputError, SampleError
from steering.samples import Sample
from workers.edits import Edit
from workers.engine import Reply, Request
from workers.worker import Result, tabulate

PATIENCE_SECONDS = 45
TURNS_TO_FOLLOW_UP = 20  # of the event loop, for experiments to ask for what they were waiting to ask

Value = TypeVar("Value")
Edits = Sequence[Edit | Callable[[Sample], Edit] | None]


class WorkerError(Exception):
    """A worker died, or met something worse than a bad sample. What was finished is stored."""


@dataclass(frozen=True)
class Running:
    edits: Edits  # by row of the board
    over: asyncio.Event


class Crew:
    def __init__(self, plan: Plan, cluster: Cluster, display: Display, tasks: asyncio.TaskGroup) -> None:
        self.plan, self.cluster, self.display, self.tasks = plan, cluster, display, tasks
        self.scheduler, self.tally = Scheduler(), Tally()
        self.actors: list[Any] = []
        self.software: list[dict[str, str]] = []
        self.running: dict[Lane, Running] = {}
        self.waiting: dict[Chore, asyncio.Event] = {}
        self.starting: list[asyncio.Task[None]] = []

    async def sweep(self, lane: Lane, edits: Edits) -> None:
        self._start()
        self.running[lane] = running = Running(edits, asyncio.Event())
        self.scheduler.lanes.append(lane)
        self._dispatch()
        await running.over.wait()
        del self.running[lane]

    async def errand(self, about: str, model: object, method: str, arguments: Callable[[], tuple[Any, ...]]) -> Any:
        """Call a worker's method once one is free. Its arguments may be large, so they are made only then."""
        self._start()
        # Sweeps and the judge wait for vectors, so those go ahead of the many adapters.
        self.scheduler.chores.insert(0 if method == "extract" else len(self.scheduler.chores), chore := Chore(model))
        self.waiting[chore] = asyncio.Event()
        self._dispatch()
        await self.waiting[chore].wait()
        assert chore.seat
        self.display.say(about)
        try:
            return await _from_worker(getattr(self.actors[chore.seat.number], method).remote(*arguments()))
        finally:
            chore.seat.in_flight -= 1
            self.starting.append(asyncio.create_task(self._follow_up()))

    def _start(self) -> None:
        if not self.actors:
            setups = [stage.subject.setup for stage in self.plan.stages]
            gpus = max((setup.devices for setup in setups), default=1) if self.plan.device == "cuda" else 0
            self.actors = self.cluster.start_workers(gpus, max((setup.weight_bytes for setup in setups), default=0))
            self.display.say(f"Starting {len(self.actors)} {self.plan.device} worker(s)")
            waits = [self._explain_wait(), *map(self._seat, range(len(self.actors)))]
            self.starting = [self.tasks.create_task(wait) for wait in waits]

    async def _seat(self, number: int) -> None:
        """Give a worker work only once it runs: on a busy cluster some may never start."""
        software = await _from_worker(self.actors[number].software.remote())
        self.software += [row for row in software if row not in self.software]
        self.scheduler.seats.append(Seat(number))
        self._dispatch()

    async def _explain_wait(self) -> None:
        await asyncio.sleep(PATIENCE_SECONDS)
        if not self.scheduler.seats:
            self.display.say("Waiting for the cluster to free a worker's CPUs or GPUs; Ctrl-C gives up")

    async def _follow_up(self) -> None:
        """Let the next stage begin first, or a worker might drop a model that it is about to need."""
        for _ in range(TURNS_TO_FOLLOW_UP):
            await asyncio.sleep(0)
        self._dispatch()

    def _dispatch(self) -> None:
        for chore in self.scheduler.next_chores():
            self.waiting[chore].set()
        for unit in self.scheduler.next_units():
            self.tasks.create_task(self._run(unit))

    async def _run(self, unit: Unit) -> None:
        sweep, running = unit.lane.sweep, self.running[unit.lane]
        requests, answers, seconds = [], {}, 0.0
        for key, rows in unit.work.items():
            sample = sweep.stage.samples[sweep.columns[key][0]]
            try:
                images = tuple(picture.read() for picture in sample.pictures)
            except SampleError as error:
                answers[key] = tabulate([[Reply(error=str(error))] * len(rows)])
            else:
                edits = [edit(sample) if callable(edit := running.edits[row]) else edit for row in rows.tolist()]
                manner = sample.fixed, sample.chat, sample.watched
                requests.append(Request(key, images, sample.prompt, sample.max_new_tokens, edits, *manner))
        if requests:
            call = self.actors[unit.seat.number].answer.remote(sweep.stage.subject.setup, requests)
            result: Result = await _from_worker(call)
            replies, seconds = result.replies, result.seconds
            for request in requests:
                answers[request.key], replies = replies[: len(request.edits)], replies[len(request.edits) :]
        self.tally.failed += sum(sweep.record(key, unit.work[key], replies) for key, replies in answers.items())
        self.tally.pairs.add(unit.pairs, seconds)
        self.tally.cost.add(unit.cost, seconds)
        if self.scheduler.finish(unit, seconds):
            running.over.set()
            await self._follow_up()
        else:
            self._dispatch()


async def _from_worker(call: Awaitable[Value]) -> Value:
    from ray.exceptions import RayError, RayTaskError

    try:
        return await call
    except RayTaskError as error:
        if isinstance(error.cause, InputError | SampleError):
            raise error.cause from None
        raise WorkerError(f"a worker failed: {error}") from error
    except RayError as error:
        raise WorkerError(f"a worker was lost: {error}") from error
