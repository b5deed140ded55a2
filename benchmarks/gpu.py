"""Time the fork engine beside batched hooks on random-weight models of the paper's shapes.

It needs torch and transformers, and no weights, tokenizer, Ray or DuckDB. Random models never stop, so every reply is
cut to the length of a real one.
"""

import argparse
import copy
import gc
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import transformers as hf

from benchmarks.arithmetic import clock, matmul_rate, needed_flop
from benchmarks.hooks import BatchedHooks
from benchmarks.workloads import grid
from steering.framing import CHAT, Framing
from steering.models.answer_tokens import AnswerTokens
from steering.models.model import Model, stack_of
from steering.models.preprocessor import Preprocessor, Prompt
from steering.models.targets import Tokens
from steering.registry import FAMILIES
from workers.engine import Engine, Reply, Request
from workers.fork.engine import ForkEngine
from workers.reference import ReferenceEngine

REPLY_TOKENS = 3
QUESTION_TOKENS = 50
TILES = 13
HOOKS_BATCH = 24
STRENGTH = 10  # of each number of a vector, so that steering changes replies in a random model too
SIGLIP = {"hidden_size": 1152, "num_hidden_layers": 27, "num_attention_heads": 16, "intermediate_size": 4304}
SIZES = (
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "intermediate_size",
)
SHRUNK_TEXT = dict(zip(SIZES, (32, 22, 2, 1, 16, 64), strict=True))
SHRUNK_VISION = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


def paligemma2_3b(shrunk: bool) -> Any:
    text = SHRUNK_TEXT if shrunk else dict(zip(SIZES, (2304, 26, 8, 4, 256, 9216), strict=True))
    vision = (SHRUNK_VISION | {"image_size": 56}) if shrunk else (SIGLIP | {"image_size": 448})
    return hf.PaliGemmaConfig(
        text_config=text | {"model_type": "gemma2", "vocab_size": 257216, "query_pre_attn_scalar": 256},
        vision_config=vision | {"patch_size": 14, "vision_use_head": False},
        projection_dim=text["hidden_size"],
        image_token_index=257152,
    )


def idefics3_8b(shrunk: bool) -> Any:
    text = SHRUNK_TEXT if shrunk else dict(zip(SIZES, (4096, 32, 32, 8, 128, 14336), strict=True))
    vision = (SHRUNK_VISION | {"image_size": 28}) if shrunk else (SIGLIP | {"image_size": 364})
    return hf.Idefics3Config(
        text_config=text | {"model_type": "llama", "vocab_size": 128259, "max_position_embeddings": 131072},
        vision_config=vision | {"patch_size": 14},
        scale_factor=2,
        image_token_id=128257,
    )


SHAPES = {"paligemma2-3b": paligemma2_3b, "idefics3-8b": idefics3_8b}


@dataclass
class RandomPreprocessor(Preprocessor):
    """Makes up pixels and token ids of the right shapes, seeded by the request's text. No two are as long."""

    def __post_init__(self) -> None:
        self.answer_tokens = lru_cache(lambda answers: AnswerTokens({}))  # There is no tokenizer.

    def prompt(self, images: Sequence[bytes], text: str, max_new_tokens: int, framing: Framing = CHAT) -> Prompt:
        rng = np.random.default_rng(int(text))
        vision = self.config.vision_config
        image = self.config.image_token_id
        patches = (vision.image_size // vision.patch_size) ** 2
        paligemma = self.config.model_type == "paligemma"
        if paligemma:
            tiles = [1]
            before = [image] * patches
        else:
            tiles = [1, TILES]
            before = [10, 11, *[12, 13, *[image] * (patches // 4)] * TILES]
        ids = torch.tensor([[*before, *rng.integers(100, 10_000, QUESTION_TOKENS + int(text))]])
        pixels = torch.from_numpy(rng.standard_normal((*tiles, 3, vision.image_size, vision.image_size), np.float32))
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "pixel_values": pixels}
        if paligemma:
            inputs["token_type_ids"] = torch.zeros_like(ids)
        return Prompt(inputs, Tokens((ids[0] == image).numpy(), (ids[0] == 10).numpy()), self.family.reply_type)

    def text(self, token_ids: Sequence[int]) -> str:
        return " ".join(map(str, token_ids))


def random_network(config: Any, dtype: torch.dtype, device: str) -> Any:
    gc.collect()
    torch.cuda.empty_cache()
    torch.manual_seed(0)
    with torch.device(device):
        network = hf.AutoModelForImageTextToText.from_config(copy.deepcopy(config), dtype=dtype)
    stack = stack_of(network)
    if network.lm_head.weight is stack.embed_tokens.weight:
        torch.nn.init.normal_(stack.norm.weight, -1, 1)  # With mixed signs, or it would only repeat its last token.
    return network


def build(config: Any, dtype: torch.dtype, device: str) -> Model:
    network = random_network(config, dtype, device)
    return Model(network, RandomPreprocessor(FAMILIES.load(config.model_type), None, network.config, [1]))


def timed(engine: Engine | BatchedHooks, requests: Sequence[Request], device: str) -> tuple[float, list[Reply]]:
    """The seconds and the replies for the last request. The others warm up."""
    engine.answer(requests[:-1])
    start = clock(device)
    [replies] = engine.answer(requests[-1:])
    return clock(device) - start, replies


def measure(name: str, device: str, shrunk: bool) -> None:
    config = SHAPES[name](shrunk)
    text = config.text_config
    rng = np.random.default_rng(0)
    steers = grid(STRENGTH * rng.standard_normal((text.num_hidden_layers, text.hidden_size), np.float32))
    requests = [
        Request(number, (b"image %d" % number,), str(number), REPLY_TOKENS, [None, *steers]) for number in range(3)
    ]

    peer = BatchedHooks(build(config, torch.bfloat16, device), HOOKS_BATCH)
    hooks, _ = timed(peer, [replace(requests[-1], edits=steers[: 2 * HOOKS_BATCH]), requests[-1]], device)
    engine = ForkEngine(peer.model)
    if not shrunk:
        engine.fuse()
    fork, replies = timed(engine, requests, device)  # The baseline takes time, and is not counted as an answer.
    changed = sum(reply.text != replies[0].text for reply in replies) / len(steers)
    flop = needed_flop(engine.model.preprocessor, requests[-1], [REPLY_TOKENS] * len(steers))
    del engine, peer
    rate = matmul_rate(device)

    check = [replace(requests[0], edits=[None, *steers[5::25]])]
    model = build(config, torch.float32, device)
    expected = [reply.text for reply in ReferenceEngine(model).answer(check)[0]]
    found = [reply.text for reply in ForkEngine(model).answer(check)[0]]
    equal = sum(ours == theirs for ours, theirs in zip(found, expected, strict=True))
    print(
        f"{name} | hooks {hooks / len(steers):.4f} s | fork {fork / len(steers):.4f} s | {hooks / fork:.2f}x | "
        f"{flop / fork / rate:.0%} of {rate / 1e12:.3g} TFLOP/s | {changed:.0%} of the replies changed | "
        f"float32: {equal} of {len(expected)} replies equal the reference's ({len(set(expected))} distinct)",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--shrunk", action="store_true", help="try the script on a CPU, with tiny widths")
    arguments = parser.parse_args()
    if not arguments.shrunk and not torch.cuda.is_available():
        parser.error("there is no GPU; --shrunk tries the script without one")
    for name in arguments.models:
        measure(name, "cpu" if arguments.shrunk else "cuda", arguments.shrunk)


if __name__ == "__main__":
    main()
