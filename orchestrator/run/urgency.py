"""Put the waiting work in order for one worker, weighing how urgent it is against the time to load its model."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from orchestrator.run.work import Task, Work, WorkerState
from steering.vectors.recipe import Backbone

WORTH_A_LOAD = 3  # A busy worker changes model only for work that will last this many times as long as the load.
WORTH_STAYING = 4  # It stays with its model for this many loads' time after loading it, or to finish its work.


@dataclass(frozen=True, eq=False)
class Backlog:
    """Some work on one model, and the other workers that hold that model or are loading it."""

    model: object
    works: Sequence[Work]
    holders: Sequence[WorkerState]

    @property
    def load_seconds(self) -> float:
        return self.works[0].needs.load_seconds

    @property
    def price_of_a_load(self) -> float:
        return WORTH_A_LOAD * self.load_seconds

    def ends_in(self, helpers: int = 0) -> float:
        """The seconds until it is all done, if so many more workers join in."""
        workers = len(self.holders) + helpers
        if not workers:
            return float("inf")
        seconds = sum(work.seconds_left for work in self.works)
        longest_task = max((work.seconds for work in self.works if isinstance(work, Task)), default=0)
        if not longest_task:
            return seconds / workers
        # A task cannot be divided, and it waits until a worker is free.
        wait = min((holder.queued_seconds for holder in self.holders), default=0)
        return max(seconds / workers, wait + longest_task)

    @property
    def is_worth_a_load(self) -> bool:
        return self.ends_in() >= self.price_of_a_load


def in_order(works: Sequence[Work], worker: WorkerState, others: Sequence[WorkerState]) -> Iterator[Work]:
    """Yield those of the works, which are sorted by priority, that are worth this worker's while."""
    by_model = _backlogs(works, others)
    for backlog in by_model:
        if backlog.model == worker.model and _is_worth_staying_for(backlog, worker):
            yield from backlog.works

    may_leave = True
    for _, equally_urgent in groupby(works, key=lambda work: work.priority):
        for backlog in _neediest_first(_backlogs(equally_urgent, others), worker):
            is_own = backlog.model == worker.model
            if may_leave or is_own:
                yield from backlog.works
            if is_own and backlog.is_worth_a_load:
                may_leave = False  # A search is between its rounds, and the worker would only have to come back.

    # With nothing else to do, it helps with whatever will outlast a load. If it loses nothing, it helps with anything.
    loses_nothing = worker.model is None or isinstance(worker.model, Backbone)
    for backlog in _longest_first(by_model) if may_leave else ():
        if loses_nothing or backlog.ends_in() > backlog.load_seconds:
            yield from backlog.works


def _is_worth_staying_for(own: Backlog, worker: WorkerState) -> bool:
    """Whether a worker goes on with its model although another has more urgent work."""
    a_short_time = WORTH_STAYING * own.load_seconds
    has_just_loaded = worker.busy_seconds < a_short_time
    is_nearly_done = own.ends_in(helpers=1) < a_short_time
    return has_just_loaded or is_nearly_done


def _backlogs(works: Iterable[Work], others: Sequence[WorkerState]) -> list[Backlog]:
    by_model = defaultdict(list)
    for work in works:
        by_model[work.needs.model].append(work)
    return [
        Backlog(model, of_model, [other for other in others if other.model == model])
        for model, of_model in by_model.items()
    ]


def _longest_first(backlogs: Iterable[Backlog]) -> list[Backlog]:
    return sorted(backlogs, key=lambda backlog: backlog.ends_in(helpers=1), reverse=True)


def _neediest_first(backlogs: Sequence[Backlog], worker: WorkerState) -> list[Backlog]:
    """Workers spread over the models in proportion to the work left. Any that is not worth a load is left out."""
    own = next((backlog for backlog in backlogs if backlog.model == worker.model), None)
    others = _longest_first(backlog for backlog in backlogs if backlog is not own and backlog.is_worth_a_load)
    if not own:
        return others
    needier = [other for other in others if other.ends_in(helpers=1) > own.ends_in() + other.price_of_a_load]
    return [*needier, own, *(other for other in others if other not in needier)]
