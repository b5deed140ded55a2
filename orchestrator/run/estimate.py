"""How much of a whole job is done, and how long the rest will take at the pace so far.

Work is measured in the seconds that `cost` gives for it, so that a large model's answer counts for more.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.run.coordinator import Coordinator
from orchestrator.run.dry_run import Count
from orchestrator.studies.stage import Stage


@dataclass(frozen=True)
class Left:
    pairs: int
    work: float


class JobEstimate:
    """Stages that have begun are judged by their queues, and the others by a dry run."""

    def __init__(self, planned: Sequence[tuple[Stage, Count]], trained: float) -> None:
        """`trained` is the training that was done before the dry run."""
        self.planned = planned
        self.training = trained + sum(count.training_seconds for _, count in planned)

    def left(self, coordinator: Coordinator, trained: float) -> Left:
        pairs = coordinator.scheduler.pairs_left
        work = coordinator.scheduler.work_left + max(0.0, self.training - trained)
        seen: Counter[tuple[str, ...]] = Counter()
        for stage, count in self.planned:
            seen[stage.place] += 1
            unqueued = count.expected - coordinator.begun_early[stage.place]
            if seen[stage.place] > coordinator.begun[stage.place] and unqueued > 0:
                pairs += unqueued
                work += count.answering_seconds * unqueued / count.expected
        return Left(pairs, work)
