"""The features study: which SAE features stand for a concept, layer by layer."""

from collections.abc import Iterator
from itertools import product

from orchestrator.schema import Layers, Several
from orchestrator.stage import Reading
from orchestrator.studies import Experiment
from orchestrator.studies.brief import Brief, StudySpec


class Study(StudySpec):
    concepts: Several[str]
    layers: Layers | None = None


def design(brief: Brief, study: Study) -> Iterator[Experiment]:
    for subject, concept in product(brief.subjects(study.models), brief.concepts(study.concepts)):
        if release := brief.materials.release(subject):
            depth = subject.backbone.checkpoint.depth
            layers = brief.layers(subject, study.layers or [n for n in range(depth) if n in release.layers], depth)
            recipes = brief.recipes(subject, concept, "sae", layers).items()
            yield Experiment(readings=[Reading(brief.name, subject.name, concept.name, *each) for each in recipes])
