"""Rough times, from a model's size and a typical device."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from orchestrator.cells import Blinding, Borrowing, Cell, Finetuning, Steering
from orchestrator.stage import Stage
from steering.checkpoint import Checkpoint
from steering.samples import Sample
from workers.engine import Setup

# Useful FLOP/s of the fork engine: two recent CPU cores, and a guess at one recent GPU.
RATES = {("cpu", True): 250e9, ("cpu", False): 500e9, ("cuda", True): 30e12, ("cuda", False): 300e12}  # by "is float32"
VISION_PARAMETERS_PER_TOKEN = 1.5e9  # A tower is smaller than this, but several patches may make one token.
TYPICAL_REPLY, BLOCK_SECONDS = 8, 0.0006  # tokens; and for one token of one reply, when it is decoded alone
TRAINING_IN_PASSES = 4  # forwards and backwards, through plain modules
# Slow rates, since they decide when a worker counts as hung.
START_SECONDS, VLLM_START_SECONDS, DISK_RATE, HUB_RATE, SAE_BYTES = 15, 150, 50e6, 4e6, 500e6


def _seconds(setup: Setup, samples: Sequence[Sample]) -> tuple[float, float]:
    """For one sample: to pass through the language stack, and to be seen."""
    model, rate = setup.checkpoint, RATES[setup.device, setup.dtype == "float32"]
    image = fmean(len(s.pictures) for s in samples) * model.family.image_tokens(model.config, setup.processor)
    tokens = image + fmean(len(sample.prompt) for sample in samples) / 4 + 10
    return 2 * tokens * model.parameters / rate, 2 * image * VISION_PARAMETERS_PER_TOKEN / rate


def _own_share(cell: Cell) -> float:
    """How many of the blocks a cell runs itself."""
    shared = cell.change.layer + 1 if isinstance(cell.change, Steering | Borrowing | Blinding) else 0
    return 1 - shared / cell.setup.checkpoint.depth


def answering(stage: Stage, pairs: int) -> float:
    one_pass, seeing = _seconds(stage.subject.setup, stage.samples)
    alone = min(stage.samples[0].max_new_tokens, TYPICAL_REPLY) * stage.subject.setup.checkpoint.depth * BLOCK_SECONDS
    if stage.subject.setup.engine == "reference":
        return pairs * (one_pass + seeing + alone)
    decoding = pairs * alone * stage.samples[0].fixed
    return (
        decoding
        + pairs * one_pass * fmean(map(_own_share, stage.cells))
        + min(pairs, len(stage.samples)) * (one_pass + seeing)
    )


def pace(stage: Stage) -> float:
    """Pairs a second, for one worker."""
    pairs = len(stage.cells) * len(stage.samples)
    return pairs / answering(stage, pairs)


def loading(model: Checkpoint, is_local: bool, engine: str = "", saes: int = 0) -> float:
    """`is_local`: whether workers share this machine's cache."""
    start = VLLM_START_SECONDS if engine == "vllm" else START_SECONDS
    rate = DISK_RATE if isinstance(model.location, Path) or (is_local and model.is_cached) else HUB_RATE
    return start + 2 * model.parameters / rate + saes * SAE_BYTES / HUB_RATE


def training(change: Finetuning) -> float:
    setup, steps = change.recipe.setup, change.recipe.epochs * len(change.samples)
    return steps * TRAINING_IN_PASSES * (_seconds(setup, change.samples)[0] + setup.checkpoint.depth * BLOCK_SECONDS)
