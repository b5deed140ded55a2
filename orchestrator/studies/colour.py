"""The colour study: steer a flat picture towards another colour, and watch the probabilities of colour words."""

from collections.abc import Iterator
from itertools import product
from typing import Annotated

from PIL import Image
from pydantic import Field

from orchestrator.job.resolved import Subject
from orchestrator.job.schema import Alphas, Layers, Several, Spec
from orchestrator.studies import Experiment
from orchestrator.studies.cells import Cell, Steering
from orchestrator.studies.context import VECTOR_METHODS, StudyContext, StudySpec
from orchestrator.studies.stage import Stage
from steering.datasets.pictures import Picture, encode
from steering.datasets.samples import Sample
from steering.metrics import Rubric

SIZE = (448, 448)
MAX_NEW_TOKENS = 8
Word = Annotated[str, Field(pattern=r"^\w+$")]


class Trial(Spec):
    picture: Annotated[str, Field(pattern=r"^#[0-9A-Fa-f]{6}$")]
    concept: str
    words: Several[Word]


class Study(StudySpec):
    trials: Annotated[list[Trial], Field(min_length=1)]
    question: str = "What color is this image? Answer in one word."
    method: str = "mean_shift"
    layers: Layers | None = None
    alphas: Alphas = Field(default={})


def design(context: StudyContext, study: Study) -> Iterator[Experiment]:
    context.needs_hooks("the colour study")
    trials = {f"{trial.picture} to {trial.concept}": trial for trial in study.trials}
    if len(trials) < len(study.trials):
        context.complain("two trials have the same picture and concept", "trials")
    methods = context.methods("method", [study.method], VECTOR_METHODS)
    for subject, method, name in product(context.subjects(study.models), methods, trials):
        samples = [_sample(subject, study, trials[name])]
        context.check_images(subject, name, samples)
        for concept in context.concepts([trials[name].concept], "trials"):
            recipes = context.recipes(subject, concept, method, context.steered_layers(subject, study.layers))
            alphas = context.alphas(subject, study.alphas, method)
            if not context.allows(len(trials) * len(recipes) * len(alphas)):
                return
            cells = [
                Cell(subject.setup, Steering(concept.name, recipes[layer], "image", layer, alpha))
                for layer, alpha in product(recipes, alphas)
            ]
            yield Experiment([Stage(context.name, subject, f"{context.name} {name}", "test", samples, [cells])])


def _sample(subject: Subject, study: Study, trial: Trial) -> Sample:
    picture = Picture.of(encode(Image.new("RGB", SIZE, trial.picture)))
    return Sample(
        id=trial.picture,
        split="test",
        pictures=(picture,),
        lead=subject.spec.prefix.strip(),
        question=study.question,
        max_new_tokens=MAX_NEW_TOKENS,
        rubric=Rubric("exact", (trial.concept,)),
        watched=tuple(trial.words),
    )
