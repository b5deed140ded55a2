"""The colour study: steer a flat picture towards another colour, and watch the probabilities of colour words."""

from collections.abc import Iterator
from itertools import product
from typing import Annotated

from PIL import Image
from pydantic import Field

from orchestrator.cells import Cell, Steering
from orchestrator.schema import Alphas, Layers, Several, Spec
from orchestrator.stage import Stage
from orchestrator.studies import Experiment
from orchestrator.studies.brief import VECTOR_METHODS, Brief, StudySpec
from steering.metrics import Rubric
from steering.pictures import Picture, encode
from steering.samples import Sample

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


def design(brief: Brief, study: Study) -> Iterator[Experiment]:
    brief.needs_hooks("the colour study")
    trials = {f"{trial.picture} to {trial.concept}": trial for trial in study.trials}
    if len(trials) < len(study.trials):
        brief.complain("two trials have the same picture and concept", "trials")
    methods = brief.methods("method", [study.method], VECTOR_METHODS)
    for subject, method, (name, trial) in product(brief.subjects(study.models), methods, trials.items()):
        picture = Picture.of(encode(Image.new("RGB", SIZE, trial.picture)))
        asked = subject.spec.prefix.strip(), study.question, MAX_NEW_TOKENS, Rubric("exact", (trial.concept,))
        samples = [Sample(trial.picture, "test", (picture,), *asked, tuple(trial.words))]
        brief.check_images(subject, name, samples)
        for concept in brief.concepts([trial.concept], "trials"):
            recipes = brief.recipes(subject, concept, method, brief.steered_layers(subject, study.layers))
            points = product(recipes, alphas := brief.alphas(subject, study.alphas, method))
            if not brief.allows(len(trials) * len(recipes) * len(alphas)):
                return
            cells = [Cell(subject.setup, Steering(concept.name, recipes[n], "image", n, alpha)) for n, alpha in points]
            yield Experiment([Stage(brief.name, subject, f"{brief.name} {name}", "test", samples, [cells])])
