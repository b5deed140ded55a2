"""What is timed: the paper's grid of cells, and streams of samples that no contender has seen."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import torch

from steering.concepts import BUILT_IN, read_concept
from steering.datasets import Item, Settings, scenes
from steering.identity import key
from steering.models.checkpoint import pin
from steering.vectors.extraction import Extractor
from steering.vectors.methods import Floats
from steering.vectors.recipe import Backbone, Recipe
from workers.edits import Steer
from workers.engine import Request, Setup
from workers.fork.cpu import is_worth_packing

SMALL = "HuggingFaceTB/SmolVLM-256M-Instruct"
LARGER = "HuggingFaceTB/SmolVLM-500M-Instruct"
BACKBONE = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS = range(5, 21)
ALPHAS = (0.1, 0.2, 0.4, 0.6, 0.8, 1.0)
TARGETS = ("text", "image", "both")
BRIEF = "Answer in one word. {}"
ONE_TILE = {"do_image_splitting": False}
DTYPE = os.environ.get("BENCH_DTYPE", "bfloat16" if is_worth_packing(torch.bfloat16) else "float32")


@cache
def directions(backbone: str, concept: str = "spatial_relationship") -> Floats:
    checkpoint = pin(backbone, Path())
    recipe = Recipe(Backbone(checkpoint, "float32"), read_concept(BUILT_IN[concept]), "mean_shift", 0)
    vector: Floats = Extractor.load(recipe.backbone, "cpu").derive(recipe)
    return vector


def grid(vectors: Floats, layers: Sequence[int] = LAYERS, targets: Sequence[str] = TARGETS) -> list[Steer]:
    return [Steer(vectors[layer], layer, alpha, target) for layer, alpha, target in product(layers, ALPHAS, targets)]


def setup(engine: str, model: str = SMALL, dtype: str = DTYPE) -> Setup:
    return Setup(pin(model, Path()), engine, dtype, "cpu", ONE_TILE)


@dataclass(frozen=True)
class Workload:
    title: str
    samples: int  # a round, for each core
    model: str = SMALL
    prompt: str = BRIEF
    layers: Sequence[int] = LAYERS
    targets: Sequence[str] = TARGETS
    max_new_tokens: int = 20
    items: Sequence[Item] = ()  # by default, drawn scenes
    rounds: int = 1
    concept: str = "spatial_relationship"

    @property
    def shares_prompt(self) -> bool:
        """Whether its cells leave the prompt as it is but for the last position, so that a prefix cache is sound."""
        return set(self.targets) <= {"last", "reply"}

    def requests(self, count: int, seed: int) -> list[Request]:
        backbone = BACKBONE if self.model == SMALL else self.model
        steers = grid(directions(backbone, self.concept), self.layers, self.targets)
        items = self.items[:count] or scenes.spatial(Settings(size=count, seed=seed))
        return [
            Request(
                key(self.title, seed, item.id),
                tuple(picture.read() for picture in item.pictures),
                self.prompt.format(item.question),
                self.max_new_tokens,
                steers,
            )
            for item in items
        ]


WORKLOADS = {
    "grid": Workload("96 cells x 3 targets, one-word replies", 1, rounds=2),
    "single": Workload("96 cells", 1, targets=["both"]),
    "sentences": Workload("96 cells x 3 targets, no instruction", 1, prompt="{}"),
    "six": Workload("6 cells", 8, layers=[12], targets=["both"]),
    "captions": Workload("96 cells, 100-token captions", 1, SMALL, "Describe this image.", LAYERS, ["both"], 100),
    "reply": Workload("96 reply cells, 50-token captions", 2, SMALL, "Describe this image.", LAYERS, ["reply"], 50),
    "larger": Workload("SmolVLM-500M, 96 cells", 1, LARGER, targets=["both"]),
}
