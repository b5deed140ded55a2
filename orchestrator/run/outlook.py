"""How much of a whole job is done, and how long the rest will take at the pace so far.

Work is measured in the seconds that `cost` gives for it, so that a large model's answer counts for more.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.run.dry_run import Count
from orchestrator.run.scheduler import Scheduler
from orchestrator.studies.stage import Stage


@dataclass(frozen=True)
class Left:
    pairs: int
    work: float


class Outlook:
    """Stages that have begun are judged by their queues, and the others by a dry run."""

    def __init__(self, planned: Sequence[tuple[Stage, Count]], trained: float) -> None:
        """`trained` is the training that was done before the dry run."""
        self.planned = planned
        self.training = trained + sum(count.training_seconds for _, count in planned)

    def left(self, scheduler: Scheduler, begun: Counter[tuple[str, ...]], trained: float) -> Left:
        pairs = scheduler.pairs_left
        work = scheduler.work_left + max(0.0, self.training - trained)
        seen: Counter[tuple[str, ...]] = Counter()
        for stage, count in self.planned:
            seen[stage.place] += 1
            if seen[stage.place] > begun[stage.place]:
                pairs += count.expected
                work += count.answering_seconds
        return Left(pairs, work)
