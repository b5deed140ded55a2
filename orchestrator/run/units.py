"""Cut units of work from the queues of one model, so that no pair runs twice and each sample is seen seldom."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from math import ceil

import numpy as np

from orchestrator.run.sweep import NO_CELLS, Cells, Sweep
from orchestrator.run.work import SweepQueue, Visit, WorkerState

UNIT_SAMPLES = 64
MOST_SHARING = 8  # questions on one image, among which a unit is divided
STRIKES = 3  # A sample or a task that takes down this many workers is given up.
SHORT_DELAY_SECONDS = 300  # A later study with no more work than this shares all the visits of an earlier one.


def struck_out(reason: str) -> str:
    return f"{STRIKES} workers were lost on it, the last because {reason}"


class ModelQueues:
    """The scheduler's record of one model: its sweeps' queues, and where each input stands."""

    def __init__(self) -> None:
        self.queues: list[SweepQueue] = []
        self.home: dict[int, WorkerState] = {}  # who has each image's vision output
        self.in_flight: dict[int, Cells] = {}  # by input
        self.strikes: Counter[int] = Counter()  # how many workers went down with each input
        self.last_loss = ""

    def asking(self, input: int) -> list[SweepQueue]:
        return [queue for queue in self.queues if input in queue.sweep.stage.columns]

    def unsent(self, queue: SweepQueue) -> int:
        """About how many pairs a queue has left, less those that are in flight for another sweep."""
        shared = queue.pending.keys() & self.in_flight.keys()
        sent = sum(int(np.isin(queue.pending[input], self.in_flight[input]).sum()) for input in shared)
        return queue.pairs_left - sent

    def forget(self, worker: WorkerState) -> None:
        """Forget which samples were cached on a worker that has left, or has loaded another model."""
        self.home = {image: home for image, home in self.home.items() if home is not worker}

    def cut(self, queue: SweepQueue, worker: WorkerState, share: float) -> tuple[list[Visit], int]:
        """Take a unit's visits off a queue, and return them with their cost.

        `share` is the most that the unit may take of the queue, so that all workers end together.
        """
        room = queue.room(worker)
        most = min(UNIT_SAMPLES, ceil(len(queue.pending) * share))
        visits: list[Visit] = []
        cost = 0
        for inputs in self._sharing_an_image(queue, self._in_order_for(queue, worker)):
            extra = 0 if self.home.get(queue.sweep.stage.images[inputs[0]]) is worker else queue.visit_cost
            whole = extra + sum(len(queue.pending[input]) for input in inputs)
            if visits and (cost + whole / 2 > room or len(visits) >= most):
                break
            # An input that may have brought a worker down goes alone, so that no other takes the blame.
            if visits and (self.strikes[inputs[0]] or self.strikes[visits[0].input]):
                break
            parts = ceil(whole / room * 3 / 4)
            taken = list(filter(None, (self._visit(queue, worker, input, room, parts) for input in inputs)))
            if taken:
                visits += taken
                cost += extra + sum(visit.pairs for visit in taken)
        return visits, cost

    def _sharing_an_image(self, queue: SweepQueue, inputs: Iterable[int]) -> Iterator[list[int]]:
        """Yield inputs that should go into one unit, so that each cell reads their image once."""
        images = queue.sweep.stage.images
        most = MOST_SHARING if queue.sweep.is_divisible else 1
        for (_, is_suspect), neighbours in groupby(inputs, lambda input: (images[input], self.strikes[input] > 0)):
            alike = list(neighbours)
            size = 1 if is_suspect else most
            yield from (alike[start : start + size] for start in range(0, len(alike), size))

    def _in_order_for(self, queue: SweepQueue, worker: WorkerState) -> Iterable[int]:
        """The worker's own inputs, then new ones. Only if there are none may an idle worker take another's."""
        images = queue.sweep.stage.images
        inputs = list(queue.pending)
        if not queue.sweep.is_divisible:
            inputs = [input for input in inputs if input not in self.in_flight]
        own = [input for input in inputs if self.home.get(images[input]) is worker]
        new = [input for input in inputs if images[input] not in self.home]
        if own or new or worker.assignments:
            return own + new
        return self._worth_taking_over(queue, worker, inputs)

    def _worth_taking_over(self, queue: SweepQueue, worker: WorkerState, inputs: list[int]) -> list[int]:
        """Return the inputs that this worker would finish before their own does, though it must see them anew."""
        images = queue.sweep.stage.images
        done_in: dict[WorkerState, float] = {}  # seconds
        for input in inputs:
            home = self.home[images[input]]
            done_in[home] = done_in.get(home, home.queued_seconds / 2) + len(queue.pending[input]) / queue.pace(home)

        taken = []
        seen = set()
        own_seconds = 0.0
        for input in reversed(inputs):
            home = self.home[images[input]]
            cells = len(queue.pending[input])
            extra = 0 if images[input] in seen else queue.visit_cost
            share = cells / 2 if queue.sweep.is_divisible else cells
            if own_seconds + (share + extra) / queue.pace(worker) < done_in[home]:
                taken.append(input)
                seen.add(images[input])
                own_seconds += (cells + extra) / queue.pace(worker)
                done_in[home] -= cells / queue.pace(home)
        return taken

    def _visit(self, queue: SweepQueue, worker: WorkerState, input: int, room: float, parts: int) -> Visit | None:
        """Take the first of so many parts of an input's cells."""
        own = self._take(queue, worker, input)
        if not len(own):
            return None
        parts = min(parts, len(own))
        if parts > 1 and queue.sweep.is_divisible:
            own, rest = np.split(own, [len(own) // parts])
            queue.put(input, rest)
        self._send(input, own)
        cells: dict[Sweep, Cells] = {queue.sweep: own}

        for other in self.queues:
            spare = room - sum(map(len, cells.values()))
            if other is not queue and input in other.pending and _may_join(other, input, spare):
                joining = self._take(other, worker, input)
                if len(joining):
                    self._send(input, joining)
                    cells[other.sweep] = joining
        self.home[queue.sweep.stage.images[input]] = worker
        return Visit(input, cells, struck_out(self.last_loss) if self.strikes[input] >= STRIKES else None)

    def _take(self, queue: SweepQueue, worker: WorkerState, input: int) -> Cells:
        """Take an input's cells off a queue, less any that another sweep has had run or has sent already."""
        runtime = worker.description.runtime(queue.sweep.stage.subject.setup.engine)
        cells = queue.sweep.still_needs(input, queue.take(input), runtime)
        return cells[~np.isin(cells, self.in_flight[input])] if input in self.in_flight else cells

    def _send(self, input: int, cells: Cells) -> None:
        self.in_flight[input] = np.concatenate([self.in_flight.get(input, NO_CELLS), cells])

    def land(self, visits: Sequence[Visit]) -> set[SweepQueue]:
        """Note that these visits are no longer in flight, and return the queues that they bear on."""
        affected = set()
        for visit in visits:
            flying = self.in_flight.pop(visit.input)
            if len(flying) > visit.pairs:
                self.in_flight[visit.input] = flying[~np.isin(flying, visit.all_cells)]
            affected.update(self.asking(visit.input))
        for queue in affected:
            queue.is_settled = False
        return affected

    def release(self, visits: Sequence[Visit]) -> None:
        """Let every sweep claim again the pairs of visits that gave no answers."""
        for visit in visits:
            for queue in self.asking(visit.input):
                queue.sweep.release(visit.input, visit.all_cells)


def _may_join(queue: SweepQueue, input: int, room: float) -> bool:
    """Whether a queue's cells go along on another's visit, which saves a visit but makes the other's table wait."""
    cells = len(queue.pending[input])
    is_worth_the_wait = cells <= queue.visit_cost or queue.seconds_left <= SHORT_DELAY_SECONDS
    return is_worth_the_wait and cells <= room
