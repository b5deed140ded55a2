"""Rough times, from a model's size and a typical device."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from orchestrator.studies.cells import Borrowing, Cell, Finetuning, ImageKnockout, Steering
from orchestrator.studies.stage import Stage
from steering.datasets import neutral
from steering.datasets.samples import Sample
from steering.models.checkpoint import Checkpoint
from workers.engine import LOAD_KERNELS_AFTER_SECONDS, Setup

# Useful FLOP/s of the fork engine: two recent CPU cores, and the lower of two rates measured on an H100.
RATES = {"cpu": 500e9, "cuda": 390e12}
FLOAT32_RATES = {"cpu": 250e9, "cuda": 30e12}
VISION_PARAMETERS_PER_TOKEN = 1.5e9  # A tower is smaller than this, but several patches may make one token.
TYPICAL_REPLY = 8  # tokens
BLOCK_SECONDS = 0.0006  # for one token of one reply, when it is decoded alone
FIXED_BATCH = 8  # test replies that are decoded in that time
MOST_VISIT_COST = 100  # pairs. An estimate far too high would distort every measured pace.
TRAINING_IN_PASSES = 4  # forwards and backwards, through plain modules
EXTRACTION_SECONDS = 2  # for one recipe
NEUTRAL_TOKENS = 40  # of a neutral prompt and its reply
SAE_BYTES = 500e6
START_SECONDS = 15
VLLM_START_SECONDS = 150
DISK_RATE = 1e9  # bytes a second

# A worker counts as hung only once it is far slower than the estimates.
OVERDUE = 4
SLOW_DISK = 20  # how many times slower than DISK_RATE a shared one can be
COMPILE_SECONDS = 300  # for torch.compile, at the worst


@dataclass(frozen=True)
class Prompt:
    """A typical prompt of some samples."""

    image_tokens: float
    text_tokens: float

    @classmethod
    def of(cls, setup: Setup, samples: Sequence[Sample]) -> "Prompt":
        model = setup.checkpoint
        images = fmean(len(sample.pictures) for sample in samples)
        characters = fmean(len(sample.prompt) for sample in samples)
        return cls(images * model.family.image_tokens(model.config, setup.processor), characters / 4 + 10)


def _rate(setup: Setup) -> float:
    return (FLOAT32_RATES if setup.dtype == "float32" else RATES)[setup.device]


def _reading(setup: Setup, tokens: float) -> float:
    """The seconds for so many tokens to pass through the language stack."""
    return 2 * tokens * setup.checkpoint.block_parameters / _rate(setup)


def _own_tokens(cell: Cell, prompt: Prompt, questions_per_image: float) -> float:
    """How much of a prompt a cell reads itself, in tokens that pass through every block."""
    model = cell.setup.checkpoint
    change = cell.change
    tokens = prompt.image_tokens + prompt.text_tokens
    if not model.family.is_causal or not isinstance(change, Steering | Borrowing):
        tokens_read = tokens
    elif change.target in ("last", "reply"):
        tokens_read = 1
    elif change.target == "question":
        tokens_read = prompt.text_tokens
    else:
        tokens_read = prompt.text_tokens + prompt.image_tokens / questions_per_image
    if isinstance(change, Steering):
        shared_blocks = change.first_layer + 1
    else:
        shared_blocks = change.layer + 1 if isinstance(change, Borrowing | ImageKnockout) else 0
    return tokens_read * (1 - shared_blocks / model.depth)


def pair_and_visit(stage: Stage) -> tuple[float, int]:
    """Return the seconds that each pair takes, and the cost in pairs of an image that is new to a worker."""
    setup = stage.subject.setup
    prompt = Prompt.of(setup, stage.samples)
    one_pass = _reading(setup, prompt.image_tokens + prompt.text_tokens)
    seeing = 2 * prompt.image_tokens * VISION_PARAMETERS_PER_TOKEN / _rate(setup)
    sample = stage.samples[0]
    reply_tokens = min(sample.max_new_tokens, TYPICAL_REPLY)
    alone = reply_tokens * setup.checkpoint.depth * BLOCK_SECONDS
    if setup.engine == "reference":
        return one_pass + seeing + alone, 0

    # A search seldom runs one cell on all of an image's questions at once.
    sharing = len(stage.columns) / _images(stage) if stage.search == "full" else 1
    branch = _reading(setup, fmean(_own_tokens(cell, prompt, sharing) for cell in stage.cells))
    decoding = alone / FIXED_BATCH if sample.fixed else _reading(setup, reply_tokens)
    pair = branch + decoding
    return pair, min(round((one_pass + seeing) / pair), MOST_VISIT_COST)


def _images(stage: Stage) -> int:
    return len(set(stage.images.values()))


def answering(stage: Stage, pairs: int) -> float:
    pair, visit = pair_and_visit(stage)
    return pair * (pairs + visit * min(pairs, _images(stage)))


def side_effects(setup: Setup, cells: int) -> float:
    model = setup.checkpoint
    image_tokens = model.family.image_tokens(model.config, setup.processor) if model.family.sees else 0
    one_pass = _reading(setup, image_tokens + NEUTRAL_TOKENS) + model.depth * BLOCK_SECONDS
    return len(neutral.TEXTS) * (1 + cells) * one_pass


def loading(model: Checkpoint, engine: str = "") -> float:
    start = VLLM_START_SECONDS if engine == "vllm" else START_SECONDS
    return start + model.weight_bytes("bfloat16") / DISK_RATE


def training(change: Finetuning) -> float:
    setup = change.recipe.setup
    prompt = Prompt.of(setup, change.samples)
    one_pass = _reading(setup, prompt.image_tokens + prompt.text_tokens)
    steps = change.recipe.epochs * len(change.samples)
    return steps * TRAINING_IN_PASSES * (one_pass + setup.checkpoint.depth * BLOCK_SECONDS)


def allowance(seconds: float, load_seconds: float) -> float:
    """How long a call may take before its worker counts as hung."""
    reading = max(0.0, load_seconds - START_SECONDS)
    return OVERDUE * (seconds + load_seconds) + SLOW_DISK * reading


def compile_allowance(setup: Setup, busy_seconds: float) -> float:
    """`fork` compiles its kernels once it has worked for a while, and again whenever it meets a new kind of shape."""
    may_compile = setup.engine == "fork" and OVERDUE * busy_seconds > LOAD_KERNELS_AFTER_SECONDS[setup.device]
    return COMPILE_SECONDS if may_compile else 0.0
