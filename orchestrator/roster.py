"""Keep a worker in every place that the cluster has, as workers die or hang and nodes come and go."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from orchestrator.cluster import Cluster
from orchestrator.placement import Need, Node, Place, places, vacancies
from orchestrator.scheduler import Seat
from steering.errors import AccessError, InputError, SampleError

POLL_SECONDS = 1.0
OVERDUE = 4  # A call hangs if it takes this many times its estimate, and the cluster's patience besides.
SLACK_KEPT = 0.9  # after each call that needed none
LOSSES_IN_A_ROW = 8  # besides one for each worker, with no work done in between: the trouble is then not a sample's


class WorkerError(Exception):
    """No worker can be had, or kept alive. What was finished is stored."""


@dataclass
class Lost(Exception):
    """A call went down with its worker."""

    reason: str
    was_running: bool  # so that it may be the cause


@dataclass(eq=False)
class Post:
    """An actor, and where it stands."""

    actor: Any
    place: Place
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)  # An actor takes its calls one at a time.
    since: float = field(default_factory=time.monotonic)
    arrival: asyncio.Task[None] | None = None


class Roster:
    def __init__(self, cluster: Cluster, job: str, need: Need, seats: list[Seat], changed: Callable[[], None]) -> None:
        """`seats` is kept to the workers that are ready, and `changed` is called whenever it has changed."""
        self.cluster, self.job, self.need, self.seats, self.changed = cluster, job, need, seats, changed
        self.posts: dict[Seat, Post] = {}
        self.software: list[dict[str, str]] = []
        self.numbers = count(1)
        self.losses: Counter[Node] = Counter()  # since work was last done
        self.last_loss = ""
        self.slack = 1.0  # A time-out raises it, in case the work is only slow.
        self.crowded: Counter[Node] = Counter()  # how often each had no room for a worker
        self.has_answered = False

    async def follow(self) -> None:
        """Run until cancelled."""
        cluster, need = self.cluster, self.need
        if (room := len(places(cluster.nodes(), need))) < (need.workers or 1) and not cluster.address:
            raise InputError(f"the job needs {need.workers or 1} worker(s) with {need}; this machine can hold {room}")
        staffed_at = busy_at = time.monotonic()
        try:
            while True:
                await self._staff()
                now = time.monotonic()
                staffed_at, busy_at = now if self.posts else staffed_at, now if self.seats else busy_at
                if now > staffed_at + cluster.patience:
                    advice = "add one, or wait longer with --patience"
                    raise WorkerError(f"no node of the cluster can hold a worker, which needs {need}; {advice}")
                if now > busy_at + cluster.patience:
                    cluster.say("Waiting for the cluster to free a worker's CPUs or GPUs; Ctrl-C gives up")
                    busy_at = float("inf")
                await asyncio.sleep(POLL_SECONDS)
        finally:
            for seat in list(self.posts):
                self._dismiss(seat)

    async def _staff(self) -> None:
        nodes = await asyncio.to_thread(self.cluster.nodes)
        for seat in [seat for seat, post in self.posts.items() if post.place.node not in nodes]:
            self._lose(seat, "its node has left")
        # Workers that went down with their node say nothing of the job.
        if (losses := sum(self.losses[node] for node in nodes)) >= LOSSES_IN_A_ROW + len(places(nodes, self.need)):
            raise WorkerError(f"{losses} workers in a row were lost, the last because {self.last_loss}")
        if self.need.workers and len(nodes) > 1:  # Some other node may be free.
            for seat, post in list(self.posts.items()):
                allowance = self.cluster.patience * (1 + self.crowded[post.place.node])
                if seat not in self.seats and time.monotonic() > post.since + allowance:
                    self.crowded[post.place.node] += 1
                    self._dismiss(seat)
            nodes.sort(key=lambda node: self.crowded[node])
        if open_places := vacancies(nodes, self.need, [post.place for post in self.posts.values()]):
            self.cluster.say(f"Starting {len(open_places)} {'cuda' if self.need.gpus else 'cpu'} worker(s)")
        for place in open_places:
            seat = Seat(next(self.numbers))
            actor = self.cluster.start_worker(f"{self.job}: worker {seat.number}", place, self.need.gpus)
            self.posts[seat] = post = Post(actor, place)
            post.arrival = asyncio.create_task(self._admit(seat))

    async def _admit(self, seat: Seat) -> None:
        """Give a worker work only once it runs: on a busy cluster some may never start."""
        try:
            software = await self._await(seat, self.posts[seat].actor.software.remote(), None)
        except Lost:
            return
        self.software += [row for row in software if row not in self.software]
        self.seats.append(seat)
        self.changed()

    async def call(self, seat: Seat, about: str, estimate: float, method: str, *arguments: Any) -> Any:
        """Call a method of a worker that should take about `estimate` seconds once its turn has come."""
        if not (post := self.posts.get(seat)):
            raise Lost(self.last_loss, was_running=False)
        reply = getattr(post.actor, method).options(name=about).remote(*arguments)
        async with post.turn:
            value = await self._await(seat, reply, self.cluster.patience + OVERDUE * estimate)
        self.losses.clear()
        self.has_answered |= method == "answer"
        return value

    async def _await(self, seat: Seat, reply: Any, seconds: float | None) -> Any:
        from ray.exceptions import RayError, RayTaskError

        slack, began = self.slack, time.monotonic()
        try:
            async with asyncio.timeout(seconds and seconds * slack):
                value = await reply
            if seconds and time.monotonic() < began + seconds:
                self.slack = max(1, self.slack * SLACK_KEPT)
            return value
        except TimeoutError:
            reason, self.slack = f"it gave no answer in {time.monotonic() - began:.0f} s", max(self.slack, 3 * slack)
        except RayTaskError as error:
            is_passing = isinstance(error.cause, AccessError) and self.has_answered  # such as a hub that is busy
            if isinstance(error.cause, InputError | SampleError) and not is_passing:
                raise error.cause from None
            # Its device may be left in any state. The traceback is in Ray's dashboard.
            reason = f"it raised {type(error.cause).__name__}: {error.cause}"
        except RayError as error:
            reason = f"it ended ({type(error).__name__})"
        if was_running := seat in self.posts:
            self.losses[self.posts[seat].place.node] += 1
            self._lose(seat, reason)
        raise Lost(reason, was_running)

    def _lose(self, seat: Seat, reason: str) -> None:
        self.cluster.say(f"Worker {seat.number} is lost, because {reason}. Its work will run again.")
        self.last_loss = reason
        self._dismiss(seat)
        self.changed()

    def _dismiss(self, seat: Seat) -> None:
        post = self.posts.pop(seat)
        self.cluster.ray.kill(post.actor)
        if seat in self.seats:
            self.seats.remove(seat)
        elif post.arrival and post.arrival is not asyncio.current_task():
            post.arrival.cancel()
