"""Run studies side by side, as generators that each yield the condition on which they can go on.

They run only inside `advance`. So once that returns, every study has asked for all that it can, and the scheduler
may choose without waiting to hear more.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol

from orchestrator.studies import Condition, Steps


class Future(Protocol):
    def done(self) -> bool: ...

    def result(self) -> Any: ...


@dataclass(eq=False)
class Routine:
    steps: Steps[Any]
    can_go_on: Condition = lambda: True
    is_done: bool = False
    value: Any = None


class Routines:
    def __init__(self, spawn: Callable[[Callable[[], Awaitable[Any]]], Future]) -> None:
        """`spawn` starts slow work that needs no worker, and has `advance` called once it has ended."""
        self.spawn = spawn
        self.unfinished: list[Routine] = []

    def start(self, steps: Steps[Any]) -> Routine:
        routine = Routine(steps)
        self.unfinished.append(routine)
        return routine

    @property
    def can_advance(self) -> bool:
        return any(routine.can_go_on() for routine in self.unfinished)

    def advance(self) -> None:
        """Run every routine as far as it can go."""
        while True:
            ready = [routine for routine in self.unfinished if routine.can_go_on()]
            if not ready:
                return
            for routine in ready:
                try:
                    routine.can_go_on = next(routine.steps)
                except StopIteration as end:
                    routine.value = end.value
                    routine.is_done = True
                    self.unfinished.remove(routine)

    def in_background(self, work: Callable[[], Awaitable[Any]]) -> Steps[Any]:
        future = self.spawn(work)
        yield future.done
        return future.result()
