"""The transfer study: take another study's choices to new datasets, where only the target is picked anew."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from pydantic import Field

from orchestrator.job.schema import ColumnName, Several
from orchestrator.studies import Experiment, Runner, Selection, Steps, contest, put_to_test
from orchestrator.studies.cells import Cell
from orchestrator.studies.context import StudyContext, StudySpec
from orchestrator.studies.stage import Choice, Slot

SOURCE_KINDS = ("grid", "lora")


class Study(StudySpec):
    source: str = Field(alias="from")
    datasets: Several[str]
    by: ColumnName | None = None


@dataclass(frozen=True, eq=False)
class Transfer(Experiment):
    source: Experiment = field(kw_only=True)
    concept: str = field(kw_only=True)

    @property
    def slots(self) -> list[Slot]:
        alike = (slot for slot in self.source.slots if slot.concept == self.concept)
        return list(dict.fromkeys(replace(slot, test=self.stages[-1], target=None) for slot in alike))

    def run(self, runner: Runner) -> Steps[list[Choice]]:
        *validation, test = self.stages
        rivals = defaultdict(list)
        for choice in (yield from runner.outcome(self.source)):
            if choice.cell.labels["concept"] == self.concept:
                rivals[_but_for_target(choice.cell)].append(choice)
        choices = [group[0] for group in rivals.values() if len(group) == 1]
        contested = [group for group in rivals.values() if len(group) > 1]
        if contested:
            winners = yield from contest(runner, validation[0], contested)
            won = [choice for group in contested for choice in group if choice.cell in winners]
            choices += [replace(choice, selected_on="validation") for choice in won]
        yield from put_to_test(runner, test, choices, validation[0] if contested else None)
        return choices


def _but_for_target(cell: Cell) -> tuple[str, str | None]:
    return cell.labels["method"], cell.fixed_params


def design(context: StudyContext, study: Study) -> Iterator[Transfer]:
    sources = [name for name, other in context.job.spec.studies.items() if other.get("kind", "grid") in SOURCE_KINDS]
    if not context.known("from", "grid or lora study", [study.source], sources):
        return
    experiments = [e for e in context.experiments_of(study.source) if isinstance(e, Selection)]
    models = study.models or list(dict.fromkeys(experiment.stages[0].subject.name for experiment in experiments))
    for subject, dataset in product(context.subjects(models), context.datasets(study.datasets)):
        concept = dataset.spec.concept
        context.check_column(dataset, study.by)
        tuned = [e for e in experiments if e.stages[0].subject is subject and _groups(e, concept)]
        if len(tuned) != 1:
            found = " and ".join(experiment.stages[0].dataset for experiment in tuned) or "no dataset"
            if experiments and not context.job.file.missing:
                reason = f"{study.source} tunes {concept} for {subject.name} on {found}"
                context.complain(f"{dataset.name} needs one source, but {reason}", "from")
            continue
        targets = {group[0].labels.get("target") for group in _groups(tuned[0], concept)} - {None}
        context.check_images(subject, dataset.name, dataset.samples, "image" in targets)
        context.check_donors(dataset, [slot.method for slot in tuned[0].slots])
        validation = [context.stage(subject, dataset, "validation", dataset.tuning()[1])] if len(targets) > 1 else []
        yield Transfer([*validation, context.stage(subject, dataset, "test")], source=tuned[0], concept=concept)


def _groups(source: Experiment, concept: str) -> list[Sequence[Cell]]:
    return [group for group in source.stages[0].groups if group and group[0].labels["concept"] == concept]
