"""Studies: each kind turns its part of a job into experiments, which are short sequences of stages."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from orchestrator.cells import Cell
from orchestrator.stage import Choice, Reading, Slot, Stage
from steering.registry import Registry

# Each module has a schema `Study`, and `design(brief, study)`, which returns its experiments.
KINDS = ("grid", "transfer", "lora", "knockout", "colour", "projection", "features", "similarity")
STUDIES = Registry("kind of study", {kind: f"orchestrator.studies.{kind}" for kind in KINDS})

Relations = dict[str, list[dict[str, Any]]]  # rows, by stored table


class Runner(Protocol):
    """The coordinator, which runs stages, or the forecast, which counts them."""

    async def sweep(self, stage: Stage) -> list[Cell]:
        """Have the stage answered, and return the winner of each of its groups that could run."""
        ...

    async def read(self, readings: Sequence[Reading]) -> None: ...

    def select(self, stage: Stage, choices: Sequence[Choice]) -> None:
        """Record that these cells were chosen to run on this stage."""
        ...

    def replies(self, stage: Stage, cell: Cell) -> list[str] | None:
        """What a cell said to each of a stage's samples, unless any is unanswered."""
        ...

    async def conclude(self, study: str, key: int, analyse: Callable[[], Relations]) -> None:
        """Make the analysis with this key the study's, working it out only if it is not stored."""
        ...

    def outcome(self, experiment: "Experiment") -> Awaitable[list[Choice]]: ...


@dataclass(frozen=True, eq=False)
class Experiment:
    """Runs what it lists, and chooses nothing."""

    stages: Sequence[Stage] = ()  # as they are before any choice is made
    readings: Sequence[Reading] = ()

    @property
    def slots(self) -> list[Slot]:
        """The results that it is to yield."""
        return []

    async def run(self, runner: Runner) -> list[Choice]:
        await runner.read(self.readings)
        for stage in self.stages:
            await runner.sweep(stage)
        return []


class Selection(Experiment):
    """Chooses on its first stage, and tests the choices against the baseline on its second."""

    @property
    def slots(self) -> list[Slot]:
        tuning, test = self.stages
        return [Slot.of(group[0], tuning, test) for group in tuning.groups if group]

    async def run(self, runner: Runner) -> list[Choice]:
        tuning, test = self.stages
        choices = [Choice(cell, tuning.split, tuning.dataset, tuning.search) for cell in await runner.sweep(tuning)]
        await contest(runner, test, [[choice] for choice in choices])
        return choices


async def contest(runner: Runner, stage: Stage, groups: Sequence[Sequence[Choice]]) -> list[Cell]:
    """Run groups of earlier choices on a stage, and return the winners."""
    runner.select(stage, [choice for group in groups for choice in group])
    return await runner.sweep(replace(stage, groups=[[choice.cell for choice in group] for group in groups]))
