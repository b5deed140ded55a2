"""The transfer study: take another study's choices to new datasets, where only the target is picked anew."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from pydantic import Field

from orchestrator.cells import Cell
from orchestrator.schema import Several
from orchestrator.stage import Choice, Slot
from orchestrator.studies import Experiment, Runner, Selection, contest
from orchestrator.studies.brief import Brief, StudySpec

SOURCE_KINDS = ("grid", "lora")


class Study(StudySpec):
    source: str = Field(alias="from")
    datasets: Several[str]


@dataclass(frozen=True, eq=False)
class Transfer(Experiment):
    source: Experiment = field(kw_only=True)
    concept: str = field(kw_only=True)

    @property
    def slots(self) -> list[Slot]:
        alike = (slot for slot in self.source.slots if slot.concept == self.concept)
        return list(dict.fromkeys(replace(slot, test=self.stages[-1], target=None) for slot in alike))

    async def run(self, runner: Runner) -> list[Choice]:
        *validation, test = self.stages
        rivals = defaultdict(list)
        for choice in await runner.outcome(self.source):
            if choice.cell.labels["concept"] == self.concept:
                rivals[_but_for_target(choice.cell)].append(choice)
        choices = [group[0] for group in rivals.values() if len(group) == 1]
        if contested := [group for group in rivals.values() if len(group) > 1]:
            won = {cell.key for cell in await contest(runner, validation[0], contested)}
            choices += [replace(c, selected_on="validation") for g in contested for c in g if c.cell.key in won]
        await contest(runner, test, [[choice] for choice in choices])
        return choices


def _but_for_target(cell: Cell) -> tuple[str, str]:
    return cell.labels["method"], cell.labels["params"]


def design(brief: Brief, study: Study) -> Iterator[Transfer]:
    sources = [
        name for name, other in brief.materials.spec.studies.items() if other.get("kind", "grid") in SOURCE_KINDS
    ]
    if not brief.known("from", "grid or lora study", [study.source], sources):
        return
    experiments = [e for e in brief.experiments_of(study.source) if isinstance(e, Selection)]
    models = study.models or list(dict.fromkeys(experiment.stages[0].subject.name for experiment in experiments))
    for subject, dataset in product(brief.subjects(models), brief.datasets(study.datasets)):
        concept = dataset.spec.concept
        tuned = [e for e in experiments if e.stages[0].subject is subject and _groups(e, concept)]
        if len(tuned) != 1:
            found = " and ".join(experiment.stages[0].dataset for experiment in tuned) or "no dataset"
            if experiments and not brief.materials.file.missing:
                reason = f"{study.source} tunes {concept} for {subject.name} on {found}"
                brief.complain(f"{dataset.name} needs one source, but {reason}", "from")
            continue
        targets = {group[0].labels.get("target") for group in _groups(tuned[0], concept)} - {None}
        brief.check_images(subject, dataset.name, dataset.samples, "image" in targets)
        brief.check_donors(dataset, [slot.method for slot in tuned[0].slots])
        validation = [brief.stage(subject, dataset, "validation", dataset.tuning()[1])] if len(targets) > 1 else []
        yield Transfer([*validation, brief.stage(subject, dataset, "test")], source=tuned[0], concept=concept)


def _groups(source: Experiment, concept: str) -> list[Sequence[Cell]]:
    return [group for group in source.stages[0].groups if group and group[0].labels["concept"] == concept]
