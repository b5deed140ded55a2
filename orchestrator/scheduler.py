"""Decide what each worker runs next. No Ray here, and no waiting: the coordinator asks whenever something changes."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from orchestrator.lane import Lane
from orchestrator.sweep import Rows

UNITS_IN_FLIGHT = 2  # for each worker, so that the next is there when one ends


@dataclass(eq=False)
class Seat:
    """A worker, as the scheduler sees it."""

    number: int
    model: object = None  # the key of the one that it holds
    in_flight: int = 0  # units and chores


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
    loads: bool  # whether the worker must load the model first

    @property
    def pairs(self) -> int:
        return sum(map(len, self.work.values()))


@dataclass
class Scheduler:
    seats: list[Seat] = field(default_factory=list)
    lanes: list[Lane] = field(default_factory=list)
    chores: list[Chore] = field(default_factory=list)
    loads: int = 0  # of models, by all workers together

    def next_chores(self) -> Iterable[Chore]:
        """Give chores to the workers that hold their model, and then to those that must load another in any case."""
        for loaded in (True, False):
            for seat in (seat for seat in self.seats if not seat.in_flight and not self._lanes_of(seat)):
                if chore := next((c for c in self.chores if c.model == seat.model or not loaded), None):
                    self.chores.remove(chore)
                    chore.seat = seat
                    self._take(seat, chore.model)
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
        share = lane.pace(seat) / sum(map(lane.pace, self.seats))
        # Near the end, a sample that waited behind another could be done sooner by whoever is free first.
        if seat.in_flight and len(lane.queue) * share < 1 and len(self.seats) > UNITS_IN_FLIGHT:
            return None
        work, cost = lane.cut(seat, share, may_steal=not seat.in_flight)
        if not work:
            return None
        unit = Unit(lane, seat, work, cost, self._take(seat, lane.sweep.stage.subject.setup.key))
        lane.in_flight += unit.pairs
        return unit

    def _take(self, seat: Seat, model: object) -> bool:
        """Return whether the worker must load the model."""
        loads = model != seat.model
        seat.model, seat.in_flight = model, seat.in_flight + 1
        self.loads += loads
        return loads

    def forget_absent(self) -> None:
        """What a lost worker had seen is now new to all."""
        for lane in self.lanes:
            lane.home = {key: seat for key, seat in lane.home.items() if seat in self.seats}

    def give_back(self, unit: Unit, suspect: bool) -> None:
        """Queue again what a lost worker was given."""
        unit.lane.in_flight -= unit.pairs
        unit.lane.requeue(unit.work)
        unit.lane.strikes.update([*unit.work] * suspect)

    def finish(self, unit: Unit, seconds: float | None) -> bool:
        """Account for a unit whose answers are on the board, and return whether its sweep is over."""
        lane = unit.lane
        unit.seat.in_flight -= 1
        lane.in_flight -= unit.pairs
        if seconds is not None:  # Otherwise it failed before reaching the worker.
            lane.learn(unit.seat, unit.cost, seconds)
        lane.settled = False
        if not lane.in_flight:
            lane.refill()
        if lane.settled:
            self.lanes.remove(lane)
        return lane.settled
