"""The LoRA study: train a grid of adapters, choose on held-out samples, then test the choice against the baseline."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from orchestrator.job.dataset import Dataset
from orchestrator.job.resolved import Subject
from orchestrator.job.schema import Layers, Several
from orchestrator.studies import Selection
from orchestrator.studies.cells import Cell, Finetuning
from orchestrator.studies.context import StudyContext, StudySpec
from steering.errors import require_extra
from steering.models.families import STACKS
from workers.lora import LoraRecipe, training_key


class Study(StudySpec):
    datasets: Several[str] | None = None
    layers: Layers | None = None
    ranks: Several[PositiveInt] = Field(default=[1, 2, 4])
    alphas: Several[PositiveFloat] = Field(default=[4.0, 8.0])
    rates: Several[PositiveFloat] = Field(default=[1e-5, 5e-5, 1e-4])
    epochs: PositiveInt = 3
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1


def design(context: StudyContext, study: Study) -> Iterator[Selection]:
    context.needs_hooks("LoRA adapters")
    with context.job.file.at("studies", context.name, "kind"):
        require_extra("lora", "peft")
    pairs = list(product(context.subjects(study.models), context.datasets(study.datasets)))
    if not context.allows(len(pairs) * len(study.ranks) * len(study.alphas) * len(study.rates)):
        return
    for subject, dataset in pairs:
        _check(context, subject, dataset)
        layers = tuple(sorted(context.layers(subject, study.layers, subject.setup.checkpoint.depth)))
        fit, held_out = dataset.tuning()
        samples = list(context.stage(subject, dataset, "train", fit).samples)
        training = training_key(samples)
        seed = context.job.spec.seed
        # Ties go to the lower rank, then alpha, then rate.
        recipes = [
            LoraRecipe(subject.setup, training, layers, rank, alpha, rate, study.epochs, study.dropout, seed)
            for rank, alpha, rate in sorted(product(study.ranks, study.alphas, study.rates))
        ]
        cells = [Cell(subject.setup, Finetuning(dataset.spec.concept, recipe, samples)) for recipe in recipes]
        validation = replace(context.stage(subject, dataset, "validation", held_out), groups=[cells])
        yield Selection([validation, context.stage(subject, dataset, "test")])


def _check(context: StudyContext, subject: Subject, dataset: Dataset) -> None:
    stack_type = subject.setup.checkpoint.stack_type
    if stack_type in STACKS and STACKS[stack_type].layout != "llama":
        context.complain(f"LoRA adapts the query and value projections, which {subject.name} does not keep apart")
    if not dataset.unfetched and not all(sample.rubric.golds for sample in dataset.samples):
        context.complain(f"LoRA trains on the gold answers, and some rows of {dataset.name} have none")
