"""Keep a worker wherever the cluster has room for one, as workers die or hang and nodes come and go."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Protocol

from orchestrator.cluster.nodes import Cluster
from orchestrator.cluster.placement import Node, Placement, Resources, placements, vacancies
from steering.errors import AccessError, InputError, SampleError
from workers.worker import Description

POLL_SECONDS = 1.0
MEASURE_SECONDS = 5.0  # between looks at a GPU that is too full for some of the job
SLACK_KEPT = 0.9  # after each call that needed none
LOSSES_IN_A_ROW = 8  # besides one for each worker, with no work done in between: the trouble is then not a sample's


class WorkerError(Exception):
    """No worker can be had, or kept alive. What was finished is stored."""


@dataclass
class Lost(Exception):
    """A call went down with its worker."""

    reason: str
    was_running: bool  # so that it may be the cause


@dataclass(frozen=True)
class Call:
    method: str
    arguments: tuple[Any, ...]
    about: str  # its name in Ray's dashboard
    note: str  # for the worker's log
    allowance: float  # The worker counts as hung so many seconds after the call's turn has come.


class Listener(Protocol):
    def worker_joined(self, number: int, node: str, description: Description) -> None: ...

    def worker_measured(self, number: int, description: Description) -> None: ...

    def worker_left(self, number: int) -> None: ...

    def pool_is_steady(self) -> None:
        """Every worker has started, and none has come or gone for as long as the cluster's patience."""


@dataclass(eq=False)
class Member:
    """A worker in the pool."""

    number: int
    actor: Any
    placement: Placement
    description: Description | None = None  # once it has started
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)  # An actor takes its calls one at a time.
    created_at: float = field(default_factory=time.monotonic)
    watching: asyncio.Task[None] | None = None


class WorkerPool:
    def __init__(self, cluster: Cluster, job: str, resources: Resources, listener: Listener) -> None:
        self.cluster = cluster
        self.job = job
        self.resources = resources
        self.listener = listener
        self.members: dict[int, Member] = {}
        self.descriptions: list[Description] = []  # of all workers that have ever started
        self.numbers = count(1)
        self.changed_at = time.monotonic()
        self.losses: Counter[Node] = Counter()  # since work was last done
        self.last_loss = ""
        self.slack = 1.0  # A time-out raises it, in case the work is only slow.
        self.crowded: Counter[Node] = Counter()  # how often each had no room for a worker
        self.has_answered = False

    async def maintain(self) -> None:
        """Run until cancelled."""
        self._check_room()
        try:
            async with asyncio.TaskGroup() as self.watchers:
                await self._poll()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            for member in list(self.members.values()):
                self._dismiss(member)

    def _check_room(self) -> None:
        """A private Ray will never grow."""
        wanted = self.resources.workers or 1
        room = len(placements(self.cluster.nodes(), self.resources))
        if room < wanted and not self.cluster.address:
            raise InputError(f"the job needs {wanted} worker(s) with {self.resources}; this machine can hold {room}")

    async def _poll(self) -> None:
        patience = self.cluster.patience
        last_placed = last_ready = time.monotonic()
        while True:
            await self._follow_nodes()
            now = time.monotonic()
            is_ready = [member.description is not None for member in self.members.values()]
            if self.members:
                last_placed = now
            if any(is_ready):
                last_ready = now
            if now > last_placed + patience:
                advice = "add one, or wait longer with --patience"
                raise WorkerError(f"no node of the cluster can hold a worker, which needs {self.resources}; {advice}")
            if now > last_ready + patience:
                self.cluster.say("Waiting for the cluster to free a worker's CPUs or GPUs; Ctrl-C gives up")
                last_ready = float("inf")
            if is_ready and all(is_ready) and now > self.changed_at + patience:
                self.listener.pool_is_steady()
            await asyncio.sleep(POLL_SECONDS)

    async def _follow_nodes(self) -> None:
        nodes = await asyncio.to_thread(self.cluster.nodes)
        for member in list(self.members.values()):
            if member.placement.node not in nodes:
                self._lose(member, "its node has left")
        losses = sum(self.losses[node] for node in nodes)  # Those that went down with their node say nothing.
        if losses >= LOSSES_IN_A_ROW + len(placements(nodes, self.resources)):
            raise WorkerError(f"{losses} workers in a row were lost, the last because {self.last_loss}")
        if self.resources.workers and len(nodes) > 1:
            self._withdraw_from_crowded_nodes()
            nodes.sort(key=lambda node: self.crowded[node])

        taken = [member.placement for member in self.members.values()]
        open_placements = vacancies(nodes, self._with_replacements(), taken)
        if open_placements:
            self.cluster.say(f"Starting {len(open_placements)} {self.resources.device} worker(s)")
        for placement in open_placements:
            self._start(placement)

    def _withdraw_from_crowded_nodes(self) -> None:
        """Give up on workers that Ray has found no room for, since some other node may be free."""
        for member in list(self.members.values()):
            node = member.placement.node
            allowance = self.cluster.patience * (1 + self.crowded[node])
            if not member.description and time.monotonic() > member.created_at + allowance:
                self.crowded[node] += 1
                self._dismiss(member)

    def _with_replacements(self) -> Resources:
        """A worker whose GPU can hold no model does not count towards `--workers`.

        It stays all the same, or Ray would give the next worker that GPU again.
        """
        if not self.resources.workers:
            return self.resources
        memories = [member.description.memory for member in self.members.values() if member.description]
        left_out = sum(memory < self.resources.least_gpu_bytes for memory in memories)
        return replace(self.resources, workers=self.resources.workers + left_out)

    def _start(self, placement: Placement) -> None:
        number = next(self.numbers)
        actor = self.cluster.start_worker(f"{self.job}: worker {number}", placement, self.resources)
        member = self.members[number] = Member(number, actor, placement)
        member.watching = self.watchers.create_task(self._watch(member))

    async def _watch(self, member: Member) -> None:
        """Give a worker work only once it runs, and go on measuring its GPU while others' programs fill it."""
        try:
            description: Description = await self._await(member, member.actor.describe.remote(), None)
            member.description = description
            self.descriptions.append(description)
            self.changed_at = time.monotonic()
            self.listener.worker_joined(member.number, member.placement.node.id, description)
            while member.description.memory < self.resources.most_gpu_bytes:
                await asyncio.sleep(MEASURE_SECONDS)
                if not member.turn.locked():
                    description = await self._await(member, member.actor.describe.remote(), None)
                    if description.memory > member.description.memory:
                        member.description = description
                        self.listener.worker_measured(member.number, description)
        except Lost as lost:
            self._count_loss(member, lost)

    async def call(self, number: int, call: Call) -> Any:
        member = self.members.get(number)
        if not member:
            raise Lost(self.last_loss, was_running=False)
        reply = member.actor.run.options(name=call.about).remote(call.method, *call.arguments, note=call.note)
        try:
            async with member.turn:
                value = await self._await(member, reply, self.cluster.patience + call.allowance)
        except Lost as lost:
            # A model, a vector or an adapter that brings workers down costs only its own results.
            if call.method == "answer":
                self._count_loss(member, lost)
            raise
        if call.method != "load":
            self.losses.clear()
        self.has_answered |= call.method == "answer"
        return value

    async def _await(self, member: Member, reply: Any, seconds: float | None) -> Any:
        from ray.exceptions import RayError, RayTaskError

        slack = self.slack
        began = time.monotonic()
        try:
            async with asyncio.timeout(seconds and seconds * slack):
                value = await reply
            if seconds and time.monotonic() < began + seconds:
                self.slack = max(1, self.slack * SLACK_KEPT)
            return value
        except TimeoutError:
            reason = f"it gave no answer in {time.monotonic() - began:.0f} s"
            self.slack = max(self.slack, 3 * slack)
        except RayTaskError as error:
            is_passing = isinstance(error.cause, AccessError) and self.has_answered  # such as a hub that is busy
            if isinstance(error.cause, InputError | SampleError) and not is_passing:
                raise error.cause from None
            # Its device may be left in any state. The traceback is in Ray's dashboard.
            reason = f"it raised {type(error.cause).__name__}: {error.cause}"
        except RayError as error:
            reason = f"it ended ({type(error).__name__})"
            if getattr(error, "actor_init_failed", False):
                reason = f"it could not start ({str(error).strip().splitlines()[-1]})"
        was_running = member.number in self.members
        if was_running:
            self._lose(member, reason)
        raise Lost(reason, was_running)

    def _count_loss(self, member: Member, lost: Lost) -> None:
        if lost.was_running:
            self.losses[member.placement.node] += 1

    def _lose(self, member: Member, reason: str) -> None:
        self.cluster.say(f"Worker {member.number} is lost, because {reason}. Its work will run again.")
        self.last_loss = reason
        self.changed_at = time.monotonic()
        self._dismiss(member)
        if member.description:
            self.listener.worker_left(member.number)

    def _dismiss(self, member: Member) -> None:
        del self.members[member.number]
        self.cluster.ray.kill(member.actor)
        if member.watching and member.watching is not asyncio.current_task():
            member.watching.cancel()
