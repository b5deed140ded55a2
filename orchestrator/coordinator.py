"""Run a plan's experiments side by side on the workers, and stream their answers into the warehouse."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from orchestrator import manifest
from orchestrator.cluster import Cluster
from orchestrator.plan import Plan
from orchestrator.progress import Display, Tally
from orchestrator.scheduler import FIRST_VISIT, Lane, Scheduler, Seat, Unit
from orchestrator.stage import Cell, Stage
from orchestrator.sweep import Sweep, now
from orchestrator.vector_store import VectorStore
from steering.errors import InputError, SampleError
from steering.methods import Floats
from steering.vectors import Recipe
from warehouse.writer import Writer
from workers.engine import Reply, Request, Steer
from workers.worker import Result, tabulate

FLUSH_SECONDS = 2
INGEST_SECONDS = 30
PATIENCE_SECONDS = 45

Value = TypeVar("Value")


class WorkerError(Exception):
    """A worker died, or met something worse than a bad sample. What was finished is stored."""


@dataclass(frozen=True)
class Running:
    steers: list[Steer | None]  # by row of the board
    over: asyncio.Event


class Coordinator:
    def __init__(self, plan: Plan, writer: Writer, cluster: Cluster, display: Display) -> None:
        self.plan, self.writer, self.cluster, self.display = plan, writer, cluster, display
        self.manifest, self.started_at = manifest.declare(plan, writer), now()
        self.vectors = VectorStore(writer.folder, plan.stages, self._extract)
        self.scheduler, self.tally = Scheduler(), Tally()
        self.actors: list[Any] = []
        self.running: dict[Lane, Running] = {}
        self.reserved: set[tuple[int, int]] = set()  # the models and inputs of the sweeps under way
        self.tasks = asyncio.TaskGroup()
        self.background: list[asyncio.Task[None]] = []
        self.released, self.seated = asyncio.Condition(), asyncio.Event()

    async def run(self) -> None:
        state = "stopped"
        try:
            async with self.tasks:
                await asyncio.wait([self.tasks.create_task(e.run(self)) for e in self.plan.experiments])
                for task in self.background:
                    task.cancel()
            state = "finished"
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            self.display.close()
            if self.actors:
                self._note(state)

    async def sweep(self, stage: Stage) -> list[Cell]:
        # Sweeps that could ask the same thing take turns, so that the later finds the answer stored.
        claim = {(stage.subject.setup.key, sample.key) for sample in stage.samples}
        async with self.released:
            await self.released.wait_for(lambda: self.reserved.isdisjoint(claim))
            self.reserved |= claim
        sweep = Sweep(stage, self.writer)
        with self.writer.read() as connection:
            sweep.recall(connection)
        if queue := sweep.claim():
            self._start()
            lane = Lane(sweep, queue)
            self.running[lane] = running = Running(await self.vectors.steers(stage.cells), asyncio.Event())
            self.scheduler.lanes.append(lane)
            self._dispatch()
            await running.over.wait()
            del self.running[lane]
        async with self.released:
            self.reserved -= claim
            self.released.notify_all()
        return sweep.winners()

    def select(self, stage: Stage, cells: Sequence[Cell]) -> None:
        manifest.select(self.manifest, stage, cells, self.writer)

    def _start(self) -> None:
        if not self.actors:
            setups = [stage.subject.setup for stage in self.plan.stages]
            gpus = max(setup.devices for setup in setups) if self.plan.device == "cuda" else 0
            self.actors = self.cluster.start_workers(gpus, max(setup.weight_bytes for setup in setups))
            self.display.say(f"Starting {len(self.actors)} {self.plan.device} worker(s)")
            chores = [self._keep_books(), self._explain_wait(), *map(self._seat, range(len(self.actors)))]
            self.background = [self.tasks.create_task(chore) for chore in chores]

    async def _seat(self, number: int) -> None:
        """Give a worker work only once it runs: on a busy cluster some may never start."""
        await _from_worker(self.actors[number].__ray_ready__.remote())
        self.scheduler.seats.append(Seat(number))
        self.seated.set()
        self._dispatch()

    async def _explain_wait(self) -> None:
        await asyncio.sleep(PATIENCE_SECONDS)
        if not self.seated.is_set():
            self.display.say("Waiting for the cluster to free a worker's CPUs or GPUs; Ctrl-C gives up")

    async def _extract(self, recipes: Sequence[Recipe]) -> list[Floats]:
        await self.seated.wait()
        self.display.say(f"Extracting {len(recipes)} vector(s) from {recipes[0].backbone.checkpoint.name}")
        seat = min(self.scheduler.seats, key=lambda seat: seat.in_flight)
        return await _from_worker(self.actors[seat.number].extract.remote(recipes, self.plan.device))

    def _dispatch(self) -> None:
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
                steers = [running.steers[row] for row in rows.tolist()]
                requests.append(Request(key, images, sample.prompt, sample.max_new_tokens, steers, sample.fixed))
        if requests:
            call = self.actors[unit.seat.number].answer.remote(sweep.stage.subject.setup, requests)
            result: Result = await _from_worker(call)
            replies, seconds = result.replies, result.seconds
            for request in requests:
                answers[request.key], replies = replies[: len(request.steers)], replies[len(request.steers) :]
        self.tally.failed += sum(sweep.record(key, unit.work[key], replies) for key, replies in answers.items())
        self.tally.pairs.add(unit.pairs, seconds)
        self.tally.cost.add(unit.cost, seconds)
        if self.scheduler.finish(unit, seconds):
            running.over.set()
            await asyncio.sleep(0.01)  # Let the next stage begin first, or a worker might drop a model that it needs.
        self._dispatch()

    async def _keep_books(self) -> None:
        ingested = time.monotonic()
        while True:
            self._note("running")
            self.writer.flush()
            self.display.show(self.tally)
            if time.monotonic() > ingested + INGEST_SECONDS:
                self.writer.ingest()
                ingested = time.monotonic()
            await asyncio.sleep(FLUSH_SECONDS)

    def _note(self, state: str) -> None:
        tally, lanes = self.tally, self.scheduler.lanes
        tally.remaining = sum(lane.remaining for lane in lanes)
        tally.remaining_cost = tally.remaining + FIRST_VISIT * sum(lane.unvisited for lane in lanes)
        sweep = next((lane.sweep for lane in lanes if lane.in_flight and lane.sweep.stage.split != "test"), None)
        tally.leading = f"{sweep.stage}: {cell}" if sweep and (cell := sweep.leading()) else None
        run = {"manifest": self.manifest, "started_at": self.started_at, "noted_at": now(), "state": state}
        counts = {"answered": tally.answered, "failed": tally.failed, "remaining": tally.remaining}
        self.writer.add_rows("progress", [run | counts | {"rate": tally.pairs.rate}])


async def _from_worker(call: Awaitable[Value]) -> Value:
    from ray.exceptions import RayError, RayTaskError

    try:
        return await call
    except RayTaskError as error:
        if isinstance(error.cause, InputError):
            raise error.cause from None
        raise WorkerError(f"a worker failed: {error}") from error
    except RayError as error:
        raise WorkerError(f"a worker was lost: {error}") from error
