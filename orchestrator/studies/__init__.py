"""Studies: each kind turns its part of a job into experiments, which are short sequences of stages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from orchestrator.job import JobFile, Spec
from orchestrator.materials import Materials
from orchestrator.stage import Cell, Stage
from steering.registry import Registry

STUDIES = Registry("kind of study", {"grid": "orchestrator.studies.grid:KIND"})


class Runner(Protocol):
    """The coordinator, which runs stages, or the forecast, which counts them."""

    async def sweep(self, stage: Stage) -> list[Cell]:
        """Have the stage answered, and return the winner of each of its groups."""
        ...

    def select(self, stage: Stage, cells: Sequence[Cell]) -> None:
        """Record that these cells were chosen on this stage."""
        ...


class Experiment(Protocol):
    @property
    def stages(self) -> Sequence[Stage]:
        """What it asks for before any choice is made."""
        ...

    async def run(self, runner: Runner) -> None: ...


@dataclass(frozen=True)
class Kind:
    schema: type[Spec]
    design: Callable[[JobFile, str, Any, Materials], Sequence[Experiment]]  # file, study name, spec, materials
