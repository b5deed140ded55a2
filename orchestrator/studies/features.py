"""The features study: which SAE features stand for a concept, layer by layer."""

from collections.abc import Iterator
from itertools import product

from orchestrator.job.schema import Layers, Several
from orchestrator.studies import Experiment
from orchestrator.studies.context import StudyContext, StudySpec
from orchestrator.studies.stage import Reading


class Study(StudySpec):
    concepts: Several[str]
    layers: Layers | None = None


def design(context: StudyContext, study: Study) -> Iterator[Experiment]:
    for subject, concept in product(context.subjects(study.models), context.concepts(study.concepts)):
        release = context.job.release(subject)
        if not release:
            continue
        depth = subject.backbone.checkpoint.depth
        with_an_sae = [layer for layer in range(depth) if layer in release.layers]
        layers = context.layers(subject, study.layers or with_an_sae, depth)
        recipes = context.recipes(subject, concept, "sae", layers)
        readings = [Reading(context.name, subject.name, concept.name, layer, recipes[layer]) for layer in recipes]
        yield Experiment(readings=readings)
