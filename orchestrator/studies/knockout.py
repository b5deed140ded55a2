"""The knock-out study: hide the image after each layer in turn, to find the layers that read it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from orchestrator.job.schema import Layers, Several
from orchestrator.studies import Experiment
from orchestrator.studies.cells import Cell, ImageKnockout
from orchestrator.studies.context import StudyContext, StudySpec


class Study(StudySpec):
    datasets: Several[str] | None = None
    layers: Layers | None = None


def design(context: StudyContext, study: Study) -> Iterator[Experiment]:
    context.needs_hooks("a knock-out")
    for subject, dataset in product(context.subjects(study.models), context.datasets(study.datasets)):
        depth = subject.setup.checkpoint.depth - 1  # No block comes after the last.
        cells = [
            Cell(subject.setup, ImageKnockout(n)) for n in context.layers(subject, study.layers or range(depth), depth)
        ]
        # On train, since a range of layers may be chosen from it.
        stage = context.stage(subject, dataset, "train")
        context.check_images(subject, dataset.name, stage.samples, targeted=True)
        yield Experiment([replace(stage, groups=[cells])])
