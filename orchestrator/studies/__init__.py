"""Studies: each kind turns its part of a job into experiments, which are short sequences of stages."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from orchestrator.studies.cells import Cell
from orchestrator.studies.stage import Choice, Reading, Slot, Stage
from steering.registry import Registry
from steering.vectors.recipe import Recipe

# Each module has a schema `Study`, and `design(context, study)`, which returns its experiments.
KINDS = ("grid", "transfer", "lora", "knockout", "colour", "projection", "features", "similarity")
STUDIES = Registry("kind of study", {kind: f"orchestrator.studies.{kind}" for kind in KINDS})

Relations = dict[str, list[dict[str, Any]]]  # rows, by stored table
Condition = Callable[[], bool]
# Whatever may have to wait is a generator. It yields the condition on which it can go on, and returns its value.
type Steps[Value] = Generator[Condition, None, Value]


class Runner(Protocol):
    """The coordinator, which runs stages, or a dry run, which counts them."""

    def sweep(self, stage: Stage) -> Steps[list[Cell]]:
        """Have the stage answered, and return the winner of each of its groups that could run."""
        ...

    def test(self, stage: Stage, tuning: Stage | None) -> Steps[list[Cell]]:
        """Sweep a test stage whose cells are results, and get their controls. `tuning` is of the same dataset."""
        ...

    def read(self, readings: Sequence[Reading]) -> Steps[None]: ...

    def select(self, stage: Stage, choices: Sequence[Choice]) -> None:
        """Record that these cells were chosen to run on this stage."""
        ...

    def replies(self, stage: Stage, cell: Cell) -> list[str] | None:
        """Return what a cell said to each sample of a test stage, unless any is unanswered."""
        ...

    def conclude(self, study: str, key: int, analyse: Callable[[], Relations]) -> Steps[None]:
        """Make the analysis with this key the study's, working it out only if it is not stored."""
        ...

    def outcome(self, experiment: "Experiment") -> Steps[list[Choice]]:
        """Wait for another experiment, and return its choices."""
        ...


@dataclass(frozen=True, eq=False)
class Experiment:
    """Runs what it lists, and chooses nothing."""

    stages: Sequence[Stage] = ()  # as they are before any choice is made
    readings: Sequence[Reading] = ()

    @property
    def slots(self) -> list[Slot]:
        """The results that it is to yield."""
        return []

    @property
    def vector_recipes(self) -> list[Recipe]:
        swept = [recipe for stage in self.stages for recipe in stage.recipes if isinstance(recipe, Recipe)]
        read = [reading.recipe for reading in self.readings]
        return list({recipe.key: recipe for recipe in swept + read}.values())

    def run(self, runner: Runner) -> Steps[list[Choice]]:
        yield from runner.read(self.readings)
        for stage in self.stages:
            yield from runner.sweep(stage)
        return []


class Selection(Experiment):
    """Chooses on its first stage, and tests the choices against the baseline on its second."""

    @property
    def slots(self) -> list[Slot]:
        tuning, test = self.stages
        return [Slot.of(group[0], tuning, test) for group in tuning.groups if group]

    def run(self, runner: Runner) -> Steps[list[Choice]]:
        tuning, test = self.stages
        winners = yield from runner.sweep(tuning)
        choices = [Choice(cell, tuning.split, tuning.dataset, tuning.search) for cell in winners]
        yield from put_to_test(runner, test, choices, tuning)
        return choices


class Given(Selection):
    """Tests the one cell of each group of its only stage, since there is nothing to choose."""

    @property
    def slots(self) -> list[Slot]:
        [test] = self.stages
        return [Slot.of(cell, test, test) for group in test.groups for cell in group]

    def run(self, runner: Runner) -> Steps[list[Choice]]:
        [test] = self.stages
        choices = [Choice(cell, "none", test.dataset, "none") for group in test.groups for cell in group]
        tested = yield from put_to_test(runner, test, choices)
        return [choice for choice in choices if choice.cell in tested]


def contest(runner: Runner, stage: Stage, groups: Sequence[Sequence[Choice]]) -> Steps[list[Cell]]:
    """Run groups of earlier choices on a stage, and return the winners."""
    runner.select(stage, [choice for group in groups for choice in group])
    cells = [[choice.cell for choice in group] for group in groups]
    return (yield from runner.sweep(replace(stage, groups=cells)))


def put_to_test(
    runner: Runner, stage: Stage, choices: Sequence[Choice], tuning: Stage | None = None
) -> Steps[list[Cell]]:
    """Run choices on a test stage, and return those that could run."""
    runner.select(stage, choices)
    return (yield from runner.test(replace(stage, groups=[[choice.cell] for choice in choices]), tuning))
