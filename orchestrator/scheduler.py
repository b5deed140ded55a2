"""Decide what each worker runs next. No Ray here, and no waiting: the coordinator asks whenever something changes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain

from orchestrator.sweep import Rows, Sweep

UNIT_SECONDS = 15.0  # Long enough to decode several samples together, and short enough to lose little in a crash.
UNIT_SAMPLES = 64
UNITS_IN_FLIGHT = 2  # for each worker, so that the next is there when one ends
FIRST_VISIT = 25  # Seeing a sample for the first time costs about as much as this many cells.


@dataclass(eq=False)
class Lane:
    """A sweep that has work left."""

    sweep: Sweep
    queue: dict[int, Rows]  # claimed and not yet sent, by input key
    in_flight: int = 0  # pairs
    unit_cost: float = 1.0  # what a unit may cost, in cells, to take about UNIT_SECONDS
    home: dict[int, "Seat"] = field(default_factory=dict)  # who has each input's vision output
    settled: bool = False  # The search wanted nothing when last asked, and nothing has come in since.

    def refill(self) -> None:
        if not self.queue and not self.settled:
            self.queue = self.sweep.claim()
            self.settled = not self.queue

    @property
    def unvisited(self) -> int:
        return len(self.queue.keys() - self.home.keys())

    @property
    def remaining(self) -> int:
        return self.in_flight + sum(map(len, self.queue.values())) + self.sweep.remaining


@dataclass(eq=False)
class Seat:
    """A worker, as the scheduler sees it."""

    number: int
    model: object = None  # the key of the one that it holds
    in_flight: int = 0  # units and chores
    loads: int = 0

    def take(self, model: object) -> None:
        self.loads += model != self.model
        self.model, self.in_flight = model, self.in_flight + 1


@dataclass(eq=False)
class Chore:
    """Work that needs a device to itself, such as training an adapter."""

    model: object
    seat: Seat | None = None


@dataclass(frozen=True)
class Unit:
    lane: Lane
    seat: Seat
    work: dict[int, Rows]
    cost: int

    @property
    def pairs(self) -> int:
        return sum(map(len, self.work.values()))


@dataclass
class Scheduler:
    seats: list[Seat] = field(default_factory=list)
    lanes: list[Lane] = field(default_factory=list)
    chores: list[Chore] = field(default_factory=list)

    def next_chores(self) -> Iterable[Chore]:
        """Give chores to the workers that hold their model, and then to those that must load another in any case."""
        for loaded in (True, False):
            for seat in (seat for seat in self.seats if not seat.in_flight and not self._lanes_of(seat)):
                if chore := next((c for c in self.chores if c.model == seat.model or not loaded), None):
                    self.chores.remove(chore)
                    chore.seat = seat
                    seat.take(chore.model)
                    yield chore

    def _lanes_of(self, seat: Seat) -> list[Lane]:
        return [lane for lane in self.lanes if lane.sweep.stage.subject.setup.key == seat.model]

    def next_units(self) -> Iterable[Unit]:
        """Hand out all the work that there is room for, to idle workers first."""
        for load in range(UNITS_IN_FLIGHT):
            for seat in self.seats:
                if seat.in_flight == load and (unit := self._next_unit(seat)):
                    yield unit

    def _next_unit(self, seat: Seat) -> Unit | None:
        # Loading another model takes long, so that waits until this one has nothing left at all.
        for lane in self._lanes_of(seat) or ([] if seat.in_flight else self.lanes):
            if not seat.in_flight:  # A search guesses ahead of answers only to spare a worker from idling.
                lane.refill()
            if lane.queue:
                return self._cut(lane, seat)
        return None

    def _cut(self, lane: Lane, seat: Seat) -> Unit | None:
        own = (key for key in lane.queue if lane.home.get(key) is seat) if lane.home else ()
        new = (key for key in lane.queue if key not in lane.home)
        keys, cost = [], 0
        most = min(UNIT_SAMPLES, -(-len(lane.queue) // len(self.seats)))
        for key in chain(own, new):
            keys.append(key)
            cost += len(lane.queue[key]) + FIRST_VISIT * (key not in lane.home)
            if cost >= lane.unit_cost or len(keys) == most:
                break
        if not keys:
            if seat.in_flight:
                return None
            keys = [next(reversed(lane.queue))]  # Seeing another's sample again beats standing idle.
            cost = len(lane.queue[keys[0]]) + FIRST_VISIT
        unit = Unit(lane, seat, {key: lane.queue.pop(key) for key in keys}, cost)
        lane.home.update(dict.fromkeys(keys, seat))
        lane.in_flight += unit.pairs
        seat.take(lane.sweep.stage.subject.setup.key)
        return unit

    def finish(self, unit: Unit, seconds: float) -> bool:
        """Account for a unit whose answers are on the board, and return whether its sweep is over."""
        lane = unit.lane
        unit.seat.in_flight -= 1
        lane.in_flight -= unit.pairs
        lane.unit_cost = min(unit.cost * UNIT_SECONDS / max(seconds, 1e-3), 4 * max(lane.unit_cost, unit.cost))
        lane.settled = False
        if not lane.in_flight:
            lane.refill()
        if lane.settled:
            self.lanes.remove(lane)
        return lane.settled
