"""A sweep that has work left, and how much of it to give a worker at a time."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import chain
from math import ceil
from statistics import median

import numpy as np

from orchestrator.sweep import Rows, Sweep

UNIT_SECONDS = 19.0  # Long enough to decode several samples together. A unit may be a third over, and a crash loses it.
UNIT_SAMPLES = 64
FIRST_UNIT = 320  # cells at most, until a worker's pace is known
FIRST_VISIT = 25  # Seeing a sample for the first time costs about as much as this many cells.


@dataclass(eq=False)
class Lane:
    """Costs are in cells, and workers are known by their seats."""

    sweep: Sweep
    queue: dict[int, Rows]  # claimed and not yet sent, by input key
    guess: float  # at the cost that a worker gets through in a second
    in_flight: int = 0  # pairs
    settled: bool = False  # The search wanted nothing when last asked, and nothing has come in since.
    home: dict[int, object] = field(default_factory=dict)  # who has each input's vision output
    strikes: Counter[int] = field(default_factory=Counter)  # how many workers went down with each input
    paces: dict[object, float] = field(default_factory=dict)  # as `guess`, measured
    rooms: dict[object, float] = field(default_factory=dict)  # what each one's next unit may cost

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

    def pace(self, seat: object) -> float:
        return self.paces.get(seat) or median(self.paces.values() or [self.guess])

    def cut(self, seat: object, share: float, may_steal: bool) -> tuple[dict[int, Rows], int]:
        """Take a unit's work off the queue, and no more than this share of it, so that all workers end together."""
        own = (key for key in self.queue if self.home.get(key) is seat) if self.home else ()
        new = (key for key in self.queue if key not in self.home)
        room = self.rooms.get(seat) or min(FIRST_UNIT, self.guess * UNIT_SECONDS / 2)
        most = min(UNIT_SAMPLES, ceil(len(self.queue) * share))
        keys: list[int] = []
        cost = 0
        for key in chain(own, new):
            price = len(self.queue[key]) + FIRST_VISIT * (key not in self.home)
            # An input that may have brought a worker down goes alone, so that no other takes the blame.
            if keys and (cost + price / 2 > room or len(keys) == most or self.strikes[key] or self.strikes[keys[0]]):
                break
            keys.append(key)
            cost += price
        if not keys and may_steal:  # Seeing another's sample again beats standing idle.
            keys = [next(reversed(self.queue))]
            cost = len(self.queue[keys[0]]) + FIRST_VISIT
        work = {key: self.queue.pop(key) for key in keys}
        if len(keys) == 1 and (parts := min(ceil(cost / room * 3 / 4), len(rows := work[keys[0]]))) > 1:
            work[keys[0]], rest = np.split(rows, [len(rows) // parts])
            self.queue, cost = {keys[0]: rest} | self.queue, cost - len(rest)
        self.home.update(dict.fromkeys(keys, seat))
        return work, cost

    def learn(self, seat: object, cost: int, seconds: float) -> None:
        self.paces[seat] = cost / max(seconds, 1e-3)
        self.rooms[seat] = min(self.paces[seat] * UNIT_SECONDS, 4 * max(self.rooms.get(seat, 0), cost))

    def requeue(self, work: dict[int, Rows]) -> None:
        for key, rows in work.items():
            self.queue[key] = np.union1d(self.queue.pop(key, rows), rows)
        self.settled = False
