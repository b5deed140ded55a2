"""Run a control's tasks on the workers, so that nothing runs twice when several studies need it."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from orchestrator.run.needs import NeedsFinder
from orchestrator.run.routines import Routines
from orchestrator.run.scheduler import Scheduler
from orchestrator.run.work import Task
from orchestrator.studies import Steps


class SharedTasks:
    """A key names one thing that a task finds out."""

    def __init__(self, scheduler: Scheduler, routines: Routines, needs: NeedsFinder) -> None:
        self.scheduler = scheduler
        self.routines = routines
        self.needs = needs
        self.under_way: set[object] = set()
        self.failures: dict[object, str] = {}

    def start(self, task: Task, keys: Sequence[object], keep: Callable[[Any], None]) -> None:
        """`keep` is given the task's result."""
        self.under_way.update(keys)
        self.routines.start(self._run(task, keys, keep))

    def _run(self, task: Task, keys: Sequence[object], keep: Callable[[Any], None]) -> Steps[None]:
        self.scheduler.add(task)
        yield lambda: task.is_over
        if task.failure:
            self.failures.update(dict.fromkeys(keys, f"{task.about} failed: {task.failure}"))
        else:
            keep(task.result)
        self.under_way.difference_update(keys)

    def wait_for(self, keys: Collection[object]) -> Steps[str | None]:
        """Return why some of them could not be found, if so."""
        if keys:
            yield lambda: self.under_way.isdisjoint(keys)
        return next((self.failures[key] for key in keys if key in self.failures), None)
