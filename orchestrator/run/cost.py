"""Rough times, from a model's size and a typical device."""

from collections.abc import Sequence
from statistics import fmean

from orchestrator.studies.cells import Borrowing, Cell, Finetuning, ImageKnockout, Steering
from orchestrator.studies.stage import Stage
from steering.datasets.samples import Sample
from steering.models.checkpoint import Checkpoint
from workers.engine import COMPILE_AFTER_SECONDS, Setup

# Useful FLOP/s of the fork engine: two recent CPU cores, and a guess at one recent GPU.
RATES = {"cpu": 500e9, "cuda": 300e12}
FLOAT32_RATES = {"cpu": 250e9, "cuda": 30e12}
VISION_PARAMETERS_PER_TOKEN = 1.5e9  # A tower is smaller than this, but several patches may make one token.
TYPICAL_REPLY = 8  # tokens
BLOCK_SECONDS = 0.0006  # for one token of one reply, when it is decoded alone
TRAINING_IN_PASSES = 4  # forwards and backwards, through plain modules
EXTRACTION_SECONDS = 2  # for one recipe
SAE_BYTES = 500e6
START_SECONDS = 15
VLLM_START_SECONDS = 150
DISK_RATE = 1e9  # bytes a second

# A worker counts as hung only once it is far slower than the estimates.
OVERDUE = 4
SLOW_DISK = 20  # how many times slower than DISK_RATE a shared one can be
COMPILE_SECONDS = 300  # for torch.compile, at the worst


def _seconds(setup: Setup, samples: Sequence[Sample]) -> tuple[float, float]:
    """For one sample: to pass through the language stack, and through the vision tower."""
    model = setup.checkpoint
    rate = (FLOAT32_RATES if setup.dtype == "float32" else RATES)[setup.device]
    images = fmean(len(sample.pictures) for sample in samples)
    image_tokens = images * model.family.image_tokens(model.config, setup.processor)
    tokens = image_tokens + fmean(len(sample.prompt) for sample in samples) / 4 + 10
    return 2 * tokens * model.block_parameters / rate, 2 * image_tokens * VISION_PARAMETERS_PER_TOKEN / rate


def _own_share(cell: Cell) -> float:
    """The share of the blocks that a cell runs itself."""
    shared = cell.change.layer + 1 if isinstance(cell.change, Steering | Borrowing | ImageKnockout) else 0
    return 1 - shared / cell.setup.checkpoint.depth


def pair_and_visit(stage: Stage) -> tuple[float, float]:
    """Return the seconds that each pair takes, and those that a worker first spends on a sample that is new to it."""
    setup = stage.subject.setup
    one_pass, seeing = _seconds(setup, stage.samples)
    sample = stage.samples[0]
    alone = min(sample.max_new_tokens, TYPICAL_REPLY) * setup.checkpoint.depth * BLOCK_SECONDS
    if setup.engine == "reference":
        return one_pass + seeing + alone, 0.0
    branch = one_pass * fmean(map(_own_share, stage.cells))
    return branch + alone if sample.fixed else branch, one_pass + seeing


def answering(stage: Stage, pairs: int) -> float:
    pair, visit = pair_and_visit(stage)
    return pairs * pair + min(pairs, len(stage.samples)) * visit


def loading(model: Checkpoint, engine: str = "") -> float:
    start = VLLM_START_SECONDS if engine == "vllm" else START_SECONDS
    return start + model.weight_bytes("bfloat16") / DISK_RATE


def training(change: Finetuning) -> float:
    setup = change.recipe.setup
    one_pass, _ = _seconds(setup, change.samples)
    steps = change.recipe.epochs * len(change.samples)
    return steps * TRAINING_IN_PASSES * (one_pass + setup.checkpoint.depth * BLOCK_SECONDS)


def allowance(seconds: float, load_seconds: float) -> float:
    """How long a call may take before its worker counts as hung."""
    reading = max(0.0, load_seconds - START_SECONDS)
    return OVERDUE * (seconds + load_seconds) + SLOW_DISK * reading


def compile_allowance(setup: Setup, busy_seconds: float) -> float:
    """`fork` compiles its kernels once it has worked for a while, and again whenever it meets a new kind of shape."""
    may_compile = setup.engine == "fork" and OVERDUE * busy_seconds > COMPILE_AFTER_SECONDS[setup.device]
    return COMPILE_SECONDS if may_compile else 0.0
