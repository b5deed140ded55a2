"""Keep each worker busy with what the scheduler gives it, and see that lost work runs again."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import pyarrow as pa

from orchestrator import cost
from orchestrator.cluster import Cluster
from orchestrator.placement import Need
from orchestrator.plan import Plan
from orchestrator.progress import Tally
from orchestrator.roster import Lost, Roster, WorkerError
from orchestrator.scheduler import Chore, Lane, Scheduler, Unit
from steering.errors import SampleError
from steering.samples import Sample
from workers.edits import Edit
from workers.engine import Reply, Request
from workers.worker import Result, tabulate

TURNS_TO_FOLLOW_UP = 20  # of the event loop, for experiments to ask for what they were waiting to ask
STRIKES = 3  # A sample or an errand that takes down this many workers is given up.

Edits = Sequence[Edit | Callable[[Sample], Edit] | None]


@dataclass
class Running:
    edits: Edits  # by row of the board
    over: asyncio.Event
    last_loss: str = ""


class Crew:
    def __init__(self, plan: Plan, cluster: Cluster, tasks: asyncio.TaskGroup) -> None:
        self.tasks, self.say = tasks, cluster.say
        self.loading = cache(partial(cost.loading, is_local=not cluster.address))
        self.scheduler, self.tally = Scheduler(), Tally()
        setups = [stage.subject.setup for stage in plan.stages]
        gpus = max((setup.devices for setup in setups), default=1) if plan.device == "cuda" else 0
        need = Need(gpus, max((setup.weight_bytes for setup in setups), default=0), cluster.workers)
        self.roster = Roster(cluster, plan.name, need, self.scheduler.seats, self._reseat)
        self.following: asyncio.Task[None] | None = None  # Workers start when they are first needed.
        self.running: dict[Lane, Running] = {}
        self.waiting: dict[Chore, asyncio.Event] = {}

    async def sweep(self, lane: Lane, edits: Edits) -> None:
        self.running[lane] = running = Running(edits, asyncio.Event())
        self.scheduler.lanes.append(lane)
        self._dispatch()
        await running.over.wait()
        del self.running[lane]

    async def errand(
        self, about: str, estimate: float, model: object, method: str, arguments: Callable[[], tuple[Any, ...]]
    ) -> Any:
        """Call a worker's method once one is free. Its arguments may be large, so they are made only then."""
        strikes, chores = 0, self.scheduler.chores
        while True:
            # Sweeps and the judge wait for vectors, so those go ahead of the many adapters.
            chores.insert(0 if method == "extract" else len(chores), chore := Chore(model))
            self.waiting[chore] = asyncio.Event()
            self._dispatch()
            await self.waiting[chore].wait()
            assert chore.seat
            self.say(about)
            try:
                return await self.roster.call(chore.seat, about, estimate, method, *arguments())
            except Lost as lost:
                if (strikes := strikes + lost.was_running) == STRIKES:
                    raise WorkerError(f"{about}: {_struck_out(lost.reason)}") from None
            finally:
                chore.seat.in_flight -= 1
                self._follow_up()

    def _follow_up(self, turns: int = TURNS_TO_FOLLOW_UP) -> None:
        """Let the next stage begin first, or a worker might drop a model that it is about to need."""
        if turns:
            asyncio.get_running_loop().call_soon(self._follow_up, turns - 1)
        else:
            self._dispatch()

    def _reseat(self) -> None:
        self.scheduler.forget_absent()
        self._dispatch()

    def _dispatch(self) -> None:
        self.following = self.following or self.tasks.create_task(self.roster.follow())
        if self.following.cancelling() or self.following.done():
            return
        for chore in self.scheduler.next_chores():
            self.waiting[chore].set()
        for unit in self.scheduler.next_units():
            self.tasks.create_task(self._run(unit))

    async def _run(self, unit: Unit) -> None:
        running = self.running[unit.lane]
        try:
            answers, seconds = await self._answers(unit, running)
        except Lost as lost:
            self.scheduler.give_back(unit, suspect=lost.was_running)
            if lost.was_running:
                self.tally.retried += unit.pairs
                running.last_loss = lost.reason
            self._dispatch()
            return
        self.tally.failed += sum(unit.lane.sweep.record(key, unit.work[key], said) for key, said in answers.items())
        self.tally.pairs.add(unit.pairs, seconds or 0)
        self.tally.cost.add(unit.cost, seconds or 0)
        if over := self.scheduler.finish(unit, seconds):
            running.over.set()
        self._follow_up(TURNS_TO_FOLLOW_UP * over)

    async def _answers(self, unit: Unit, running: Running) -> tuple[dict[int, pa.Table], float | None]:
        """Return the replies by input key, and the seconds that the worker spent on them."""
        lane, stage = unit.lane, unit.lane.sweep.stage
        requests, answers = [], {}
        for key, rows in unit.work.items():
            sample = stage.samples[lane.sweep.columns[key][0]]
            try:
                if lane.strikes[key] >= STRIKES:
                    raise SampleError(_struck_out(running.last_loss))
                images = tuple(picture.read() for picture in sample.pictures)
            except SampleError as error:
                answers[key] = tabulate([[Reply(error=str(error))] * len(rows)])
            else:
                edits = [edit(sample) if callable(edit := running.edits[row]) else edit for row in rows.tolist()]
                manner = sample.fixed, sample.chat, sample.watched
                requests.append(Request(key, images, sample.prompt, sample.max_new_tokens, edits, *manner))
        if not requests:
            return answers, None
        setup = stage.subject.setup
        estimate = unit.cost / lane.pace(unit.seat) + unit.loads * self.loading(setup.checkpoint, engine=setup.engine)
        result: Result = await self.roster.call(unit.seat, f"answer {stage}", estimate, "answer", setup, requests)
        replies = result.replies
        for request in requests:
            answers[request.key], replies = replies[: len(request.edits)], replies[len(request.edits) :]
            del lane.strikes[request.key]
        return answers, result.seconds


def _struck_out(reason: str) -> str:
    return f"{STRIKES} workers were lost on it, the last because {reason}"
