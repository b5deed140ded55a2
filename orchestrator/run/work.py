"""What the scheduler deals in: workers, the work that studies ask for, and assignments of one to the other."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median
from typing import Any

import numpy as np

from orchestrator.run.sweep import Answers, Cells, Sweep, Unclaimed
from steering.datasets.samples import Sample
from steering.hub import HubFiles
from workers.worker import Description

UNIT_SECONDS = 19.0  # Long enough to decode several samples together. A unit may be a third over, and a crash loses it.
FIRST_SECONDS = 1.0  # The guess at a pace may be far too high, and a user is waiting for the first answers.
FIRST_UNIT = 320  # cells at most, until a worker's pace is known


@dataclass(frozen=True)
class Needs:
    """What a worker must have before it can do some work."""

    model: object  # the key of what it must load: an engine, a trainer or a backbone
    name: str
    memory: int  # bytes free on its device
    load_seconds: float
    downloads: tuple[HubFiles, ...] = ()  # to its node
    on_one_node: bool = False  # whether the work is so short that only one node should download for it


@dataclass(eq=False)
class WorkerState:
    number: int
    node: str
    description: Description
    memory: int
    model: object = None  # the key of the one that it holds
    assignments: list["Assignment"] = field(default_factory=list)  # in flight
    busy_seconds: float = 0.0  # of the work that it has been given since it loaded that model

    @property
    def is_loading(self) -> bool:
        return any(assignment.loads for assignment in self.assignments)

    @property
    def queued_seconds(self) -> float:
        return sum(assignment.seconds for assignment in self.assignments)


@dataclass(eq=False, kw_only=True)
class Work:
    needs: Needs
    priority: float  # The lowest goes first.
    is_done: bool = False
    failure: str | None = None
    outgrew: int = 0  # the most memory on which it has run out

    @property
    def rank(self) -> tuple[float, float]:
        return self.priority, 0

    @property
    def is_over(self) -> bool:
        return self.is_done or self.failure is not None

    @property
    def seconds_left(self) -> float:
        """About how long one worker would take over what has not been handed out."""
        raise NotImplementedError

    @property
    def is_exhausted(self) -> bool:
        """Whether it has nothing to hand out until more answers come in."""
        return False

    def fits(self, worker: WorkerState) -> bool:
        # Cards of one kind differ a little in what is free, and each would run out alike.
        return worker.memory >= max(self.needs.memory, 1.1 * self.outgrew)


@dataclass(eq=False, kw_only=True)
class Task(Work):
    """One call that takes a whole worker, such as training an adapter."""

    about: str
    seconds: float
    method: str
    arguments: Callable[[], tuple[Any, ...]]  # They may be large, so they are made only when the task starts.
    result: Any = None
    strikes: int = 0  # workers that were lost on it

    @property
    def rank(self) -> tuple[float, float]:
        """Long tasks go first, so that all workers end together."""
        return self.priority, -self.seconds

    @property
    def seconds_left(self) -> float:
        return self.seconds


@dataclass(eq=False, kw_only=True)
class SweepQueue(Work):
    """The pairs that a sweep has claimed and that no worker has been given. Costs are counted in cells."""

    sweep: Sweep
    guess: float  # at the cost that a worker gets through in a second
    visit_cost: int  # of a sample that is new to the worker
    pending: dict[int, Cells] = field(default_factory=dict)  # by input key
    pending_pairs: int = 0
    unclaimed: Unclaimed = field(default_factory=Unclaimed)  # as of the last refill
    is_settled: bool = False  # The sweep wanted nothing when last asked, and nothing has changed since.
    paces: dict[WorkerState, float] = field(default_factory=dict)  # as `guess`, measured
    rooms: dict[WorkerState, float] = field(default_factory=dict)  # what each worker's next unit may cost
    usual_pace: float = field(init=False)
    unvisited: set[int] = field(init=False)  # image keys

    def __post_init__(self) -> None:
        self.usual_pace = self.guess
        self.unvisited = set(self.sweep.stage.images.values())

    @property
    def seconds_left(self) -> float:
        pairs = self.pending_pairs + self.unclaimed.usual
        return (pairs + self.visit_cost * min(len(self.unvisited), pairs)) / self.usual_pace

    @property
    def pairs_left(self) -> int:
        return self.pending_pairs + self.unclaimed.forecast

    @property
    def is_exhausted(self) -> bool:
        return self.is_settled and not self.pending

    def refill(self) -> None:
        if self.pending or self.is_settled:
            return
        for input, cells in self.sweep.claim().items():
            self.put(input, cells)
        self.is_settled = not self.pending
        self.unclaimed = self.sweep.unclaimed()

    def put(self, input: int, cells: Cells) -> None:
        self.pending[input] = cells
        self.pending_pairs += len(cells)

    def take(self, input: int) -> Cells:
        cells = self.pending.pop(input)
        self.pending_pairs -= len(cells)
        self.unvisited.discard(self.sweep.stage.images[input])
        return cells

    def record(self, answers: Answers) -> None:
        """Another sweep may have asked for these answers, while this one's claim on them is still pending."""
        self.sweep.record(answers)
        if answers.input in self.pending:
            cells = self.pending[answers.input]
            is_answered = np.isin(cells, answers.cells)
            # The input stays queued even with no cell left, since a test sample may yet need them all in one runtime.
            self.pending[answers.input] = cells[~is_answered]
            self.pending_pairs -= int(is_answered.sum())

    def pace(self, worker: WorkerState) -> float:
        return self.paces.get(worker, self.usual_pace)

    def room(self, worker: WorkerState) -> float:
        return self.rooms.get(worker) or min(FIRST_UNIT, self.guess * FIRST_SECONDS)

    def learn(self, worker: WorkerState, cost: int, seconds: float) -> None:
        self.paces[worker] = cost / max(seconds, 1e-3)
        self.usual_pace = median(self.paces.values())
        most_growth = 4 * max(self.rooms.get(worker, 0), cost)
        self.rooms[worker] = min(self.paces[worker] * UNIT_SECONDS, most_growth)


@dataclass(frozen=True)
class Visit:
    """One input, with the cells that each sweep wants run on it."""

    input: int
    cells: dict[Sweep, Cells]
    given_up: str | None = None  # why it fails without being sent

    @cached_property
    def all_cells(self) -> Cells:
        return np.concatenate(list(self.cells.values()))

    @property
    def pairs(self) -> int:
        return sum(map(len, self.cells.values()))

    @property
    def sample(self) -> Sample:
        stage = next(iter(self.cells)).stage
        return stage.samples[stage.columns[self.input][0]]


@dataclass(frozen=True, eq=False)
class Assignment:
    """A task, the loading of a sweep's model, or a unit: some visits from a sweep's queue."""

    work: Work
    worker: WorkerState
    seconds: float  # that it should take, besides loading
    loads: bool = False  # whether the worker must load the model
    visits: tuple[Visit, ...] = ()
    cost: int = 0

    @property
    def pairs(self) -> int:
        return sum(visit.pairs for visit in self.visits)

    @property
    def estimate(self) -> float:
        """The seconds that a typical device would take, whatever this worker's pace."""
        return self.cost / self.work.guess if isinstance(self.work, SweepQueue) else self.seconds
