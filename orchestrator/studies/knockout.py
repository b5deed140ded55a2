"""The knock-out study: hide the image after each layer in turn, to find the layers that read it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from orchestrator.cells import Blinding, Cell
from orchestrator.schema import Layers, Several
from orchestrator.studies import Experiment
from orchestrator.studies.brief import Brief, StudySpec


class Study(StudySpec):
    datasets: Several[str] | None = None
    layers: Layers | None = None


def design(brief: Brief, study: Study) -> Iterator[Experiment]:
    brief.needs_hooks("a knock-out")
    for subject, dataset in product(brief.subjects(study.models), brief.datasets(study.datasets)):
        depth = subject.setup.checkpoint.depth - 1  # No block comes after the last.
        cells = [Cell(subject.setup, Blinding(n)) for n in brief.layers(subject, study.layers or range(depth), depth)]
        # On train, since a range of layers may be chosen from it.
        stage = brief.stage(subject, dataset, "train")
        brief.check_images(subject, dataset.name, stage.samples, targeted=True)
        yield Experiment([replace(stage, groups=[cells])])
