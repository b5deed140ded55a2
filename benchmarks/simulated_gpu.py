"""A stand-in for an H100 worker. It replies as a recorded board does, and says how long each call would take."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
import safetensors.numpy

from benchmarks.recording import BOARDS, Recording
from orchestrator.job.dataset import STAND_IN_ANSWERS
from steering.catalogue.models import MODELS
from steering.datasets import neutral
from steering.identity import key
from steering.models.checkpoint import Checkpoint
from steering.vectors.methods.projection import Projection
from steering.vectors.methods.sae import Candidate, SaeRecipe
from steering.vectors.recipe import Recipe
from workers.edits import Adapter, Edit, Knockout, Steer
from workers.engine import Reply, Request, Setup
from workers.fork.memory import Budget, SampleCache
from workers.lora import CONFIG, WEIGHTS, LoraRecipe, TrainingSample
from workers.worker import Result, tabulate

MEMORY = 80_000_000_000
START_SECONDS = 15  # for each load, besides reading the weights
DISK_RATE = 1e9  # bytes a second
MEAN_LAYER = 12.5  # of the grid on which the rates were measured
FIXED_SECONDS = 0.01  # to decode a test reply, in batches that are seldom full
TRAINING_PASSES = 4
VECTOR_SECONDS = 2
BOARD = Recording.load(BOARDS / "presence-both.npz")  # Its answers are those of the stand-in samples.


@dataclass(frozen=True)
class Rates:
    answer: float  # seconds, for a cell at the mean layer
    seeing: float  # seconds, to preprocess an image and run the vision tower
    tokens: int
    kv_width: int


# By the model's width. The first two answer rates are measured, and the third is scaled by the blocks' parameters.
RATES = {
    2304: Rates(answer=0.0054, seeing=0.02, tokens=1076, kv_width=1024),
    4096: Rates(answer=0.0353, seeing=0.15, tokens=2277, kv_width=1024),
    3584: Rates(answer=0.0281, seeing=0.02, tokens=1076, kv_width=2048),
}


@dataclass(frozen=True)
class Cached:
    nbytes: int


class SimulatedGpu:
    """Its methods are a worker's. Each adds its time to `seconds`, by what the time went on."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.counts: Counter[str] = Counter()
        self.loaded: object = None

    def load(self, setup: Setup) -> None:
        self._hold(setup.key, setup.checkpoint)

    def answer(self, setup: Setup, requests: Sequence[Request]) -> Result:
        visiting = sum(self._visit(setup.checkpoint, request) for request in requests)
        branching = sum(_branch_seconds(setup.checkpoint, request) for request in requests)
        self.seconds["answering"] += visiting + branching
        return Result(tabulate([_replies(setup.checkpoint, request) for request in requests]), visiting + branching)

    def side_effects(self, setup: Setup, edits: Sequence[Edit]) -> list[float]:
        model = setup.checkpoint
        self._hold(setup.key, model)
        for number in range(len(neutral.TEXTS)):
            request = Request(number, (), "", 1, edits)
            self.seconds["side effects"] += _branch_seconds(model, request)
        self.seconds["side effects"] += RATES[model.width].seeing + len(neutral.TEXTS) * _pass_seconds(model)
        return [0.0] * len(edits)

    def train(self, recipe: LoraRecipe, samples: Sequence[TrainingSample]) -> dict[str, bytes]:
        model = recipe.setup.checkpoint
        self._hold(("train", recipe.setup.key), model)
        self.seconds["training"] += recipe.epochs * len(samples) * TRAINING_PASSES * _pass_seconds(model)
        prefix = f"model.layers.{min(recipe.layers)}.self_attn.q_proj"
        matrix = np.random.default_rng(recipe.key).random((1, 1), np.float32)
        weights = {f"{prefix}.lora_A.weight": matrix, f"{prefix}.lora_B.weight": matrix}
        return {CONFIG: b"{}", WEIGHTS: safetensors.numpy.save(weights)}

    def extract(self, recipes: Sequence[Recipe], device: str) -> list[Any]:
        self._hold(recipes[0].backbone, recipes[0].backbone.checkpoint)
        self.seconds["extracting"] += VECTOR_SECONDS * len(recipes)
        return [_product(recipe) for recipe in recipes]

    def _hold(self, name: object, model: Checkpoint) -> None:
        if name != self.loaded:
            self.loaded = name
            weights = model.weight_bytes("bfloat16")
            self.cache: SampleCache[Cached, Cached] = SampleCache(Budget("cuda", MEMORY - weights))
            self.seconds["loading"] += START_SECONDS + weights / DISK_RATE
            self.counts["loads"] += 1

    def _visit(self, model: Checkpoint, request: Request) -> float:
        """Return the time for whatever of this sample's unsteered work the engine's own cache has not kept."""
        rates = RATES[model.width]
        seconds = 0.0
        self.counts.update(visits=1, answers=len(request.edits))
        if not self.cache.visit(request.key):
            self.cache.keep_visit(request.key, Cached(rates.tokens * (2 * model.width + rates.tokens)))
            self.counts["images seen"] += 1
            seconds += rates.seeing
        if not self.cache.trunk(request.key):
            block = 2 * rates.tokens * (model.width + 2 * rates.kv_width)
            self.cache.keep_trunk(request.key, Cached(model.depth * block))
            seconds += _pass_seconds(model)
        return seconds


def _pass_seconds(model: Checkpoint) -> float:
    return RATES[model.width].answer * model.depth / (model.depth - MEAN_LAYER - 1)


def _branch_seconds(model: Checkpoint, request: Request) -> float:
    blocks = 0
    for edit in request.edits:
        if isinstance(edit, Steer | Knockout | Adapter):
            blocks += model.depth - edit.layer - 1
        elif edit:
            blocks += model.depth
    fixed = len(request.edits) if request.fixed else 0
    return blocks / model.depth * _pass_seconds(model) + fixed * FIXED_SECONDS


def _product(recipe: Recipe) -> Any:
    model = recipe.backbone.checkpoint
    directions = np.random.default_rng(recipe.key).random((model.depth, model.width), np.float32)
    if isinstance(recipe, SaeRecipe):
        return [Candidate(feature=0, direction=directions[0], anchor_share=1, control_share=0)]
    return [] if isinstance(recipe, Projection) else directions


def _replies(model: Checkpoint, request: Request) -> list[Reply]:
    """The baseline answers as on a recorded sample with the same gold answer, and each cell as a recorded cell."""
    number = re.search(r"\d+", request.text)  # A stand-in sample's question holds its number.
    gold = int(number[0]) % 2 if number else 0
    columns = np.flatnonzero(BOARD.golds == gold)
    column = int(columns[request.key % len(columns)])
    return [_recorded(_row(model.name, edit), column) for edit in request.edits]


@lru_cache(maxsize=1 << 16)
def _row(model: str, edit: Edit | None) -> int:
    """A steered cell has the place in the recorded grid that it has in its own. Other cells have any."""
    if edit is None:
        return 0
    layers = np.unique(BOARD.layers[1:])
    entry: Any = next(entry for entry in MODELS.values() if entry["path"] == model)
    if isinstance(edit, Steer):
        rank = next((alphas.index(edit.alpha) for alphas in entry["alphas"].values() if edit.alpha in alphas), 0)
        first_layer = int(entry["layers"].partition("..")[0])
        return 1 + rank * len(layers) + (edit.layer - first_layer) % len(layers)
    identity = [float(down.sum()) for down, _ in edit.weights.values()] if isinstance(edit, Adapter) else repr(edit)
    return 1 + key(identity) % (len(BOARD.layers) - 1)


@cache
def _recorded(row: int, column: int) -> Reply:
    logprobs = BOARD.logprobs[row, column]
    text = STAND_IN_ANSWERS[BOARD.golds[column]] if BOARD.scores[row, column] else "wrong"
    has_answer = not np.isnan(logprobs).any()
    return Reply(text, logprobs=dict(zip(STAND_IN_ANSWERS, logprobs.tolist(), strict=True)) if has_answer else None)
