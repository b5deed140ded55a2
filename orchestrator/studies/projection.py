"""The projection study: where a concept's anchor and control tokens lie in a backbone, in two dimensions."""

from collections.abc import Iterator
from itertools import product

from orchestrator.job.schema import Layers, Several
from orchestrator.studies import Experiment
from orchestrator.studies.context import StudyContext, StudySpec
from orchestrator.studies.stage import Reading
from steering.vectors.methods.projection import Projection


class Study(StudySpec):
    concepts: Several[str]
    layers: Layers | None = None


def design(context: StudyContext, study: Study) -> Iterator[Experiment]:
    for subject, concept in product(context.subjects(study.models), context.concepts(study.concepts)):
        if not context.has_sentences(concept, "concepts"):
            continue
        recipe = Projection(subject.backbone, concept.sentences, "projection", 0)
        layers = context.layers(subject, study.layers, subject.backbone.checkpoint.depth)
        yield Experiment(readings=[Reading(context.name, subject.name, concept.name, n, recipe) for n in layers])
