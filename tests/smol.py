"""Cells and samples for real weights: SmolVLM-256M, steered from SmolLM2-135M."""

from functools import cache
from pathlib import Path

from steering.concepts import BUILT_IN, read_concept
from steering.datasets import Settings, scenes
from steering.models.checkpoint import pin
from steering.vectors.extraction import Extractor
from steering.vectors.recipe import Backbone, Recipe
from workers.edits import Steer
from workers.engine import Request

VLM, LM = "HuggingFaceTB/SmolVLM-256M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
TARGETS = ["text", "image", "both", "question"]
ONE_TILE = {"do_image_splitting": False}


@cache
def directions():
    backbone = Backbone(pin(LM, Path()), "float32")
    recipe = Recipe(backbone, read_concept(BUILT_IN["spatial_relationship"]), "mean_shift", 0)
    return Extractor.load(backbone, "cpu").derive(recipe)


def steers(points, targets):
    return [Steer(directions()[layer], layer, alpha, target) for layer, alpha in points for target in targets]


def requests(steers, count, images=True):
    items = [scenes.spatial(Settings(size=1))[0], scenes.counting(Settings(size=1))[0]][:count]
    return [Request(n, (i.pictures[0].read(),) * images, i.question, 12, [None, *steers]) for n, i in enumerate(items)]
