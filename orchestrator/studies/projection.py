"""The projection study: where a concept's anchor and control tokens lie in a backbone, in two dimensions."""

from collections.abc import Iterator
from itertools import product

from orchestrator.schema import Layers, Several
from orchestrator.stage import Reading
from orchestrator.studies import Experiment
from orchestrator.studies.brief import Brief, StudySpec
from steering.methods.projection import Projection


class Study(StudySpec):
    concepts: Several[str]
    layers: Layers | None = None


def design(brief: Brief, study: Study) -> Iterator[Experiment]:
    for subject, concept in product(brief.subjects(study.models), brief.concepts(study.concepts)):
        recipe = Projection(subject.backbone, concept.sentences, "projection", 0)
        layers = brief.layers(subject, study.layers, subject.backbone.checkpoint.depth)
        yield Experiment(readings=[Reading(brief.name, subject.name, concept.name, n, recipe) for n in layers])
