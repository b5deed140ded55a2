"""The LoRA study: train a grid of adapters, choose on held-out samples, then test the choice against the baseline."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from orchestrator.cells import Cell, Finetuning
from orchestrator.schema import Layers, Several
from orchestrator.studies import Selection
from orchestrator.studies.brief import Brief, StudySpec
from steering.errors import require_extra
from workers.lora import LoraRecipe, lessons_key


class Study(StudySpec):
    datasets: Several[str] | None = None
    layers: Layers | None = None
    ranks: Several[PositiveInt] = Field(default=[1, 2, 4])
    alphas: Several[PositiveFloat] = Field(default=[4.0, 8.0])
    rates: Several[PositiveFloat] = Field(default=[1e-5, 5e-5, 1e-4])
    epochs: PositiveInt = 3
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1


def design(brief: Brief, study: Study) -> Iterator[Selection]:
    brief.needs_hooks("LoRA adapters")
    with brief.materials.file.at("studies", brief.name, "kind"):
        require_extra("lora", "peft")
    pairs = list(product(brief.subjects(study.models), brief.datasets(study.datasets)))
    if not brief.allows(len(pairs) * len(study.ranks) * len(study.alphas) * len(study.rates)):
        return
    for subject, dataset in pairs:
        layers = tuple(sorted(brief.layers(subject, study.layers, subject.setup.checkpoint.depth)))
        fit, held_out = dataset.tuning()
        samples = list(brief.stage(subject, dataset, "train", fit).samples)
        lessons, rest = lessons_key(samples), (study.epochs, study.dropout, brief.materials.spec.seed)
        # Ties go to the lower rank, then alpha, then rate.
        points = sorted(product(study.ranks, study.alphas, study.rates))
        recipes = [LoraRecipe(subject.setup, lessons, layers, *point, *rest) for point in points]
        cells = [Cell(subject.setup, Finetuning(dataset.spec.concept, recipe, samples)) for recipe in recipes]
        validation = replace(brief.stage(subject, dataset, "validation", held_out), groups=[cells])
        yield Selection([validation, brief.stage(subject, dataset, "test")])
