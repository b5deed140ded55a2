"""The floor under any engine: the arithmetic that a sweep needs, and how fast this device multiplies matrices."""

import time
from collections.abc import Sequence

import torch

from steering.models.preprocessor import Preprocessor
from workers.edits import Steer
from workers.engine import Request
from workers.fork.cpu import PackedLinear, is_worth_packing


def clock(device: str) -> float:
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


@torch.inference_mode()
def matmul_rate(device: str, dtype: torch.dtype = torch.bfloat16) -> float:
    """Return FLOP/s on one large product, repeated for a second."""
    rows, inner, columns = (8192, 8192, 8192) if device == "cuda" else (1024, 576, 1536)
    linear = torch.nn.Linear(inner, columns, bias=False, device=device, dtype=dtype)
    layer = PackedLinear(linear) if device == "cpu" and is_worth_packing(dtype) else linear
    x = torch.randn(rows, inner, device=device, dtype=dtype)
    layer(x)
    start = clock(device)
    count = 0
    while clock(device) - start < 1:
        for _ in range(10):
            layer(x)
        count += 10
    return count * 2 * rows * inner * columns / (clock(device) - start)


def needed_flop(preprocessor: Preprocessor, request: Request, reply_tokens: Sequence[int]) -> float:
    """Count one vision pass and one trunk, then for each cell only the blocks and positions that it changes."""
    prompt = preprocessor.prompt(request.images, request.text, request.max_new_tokens)
    text = preprocessor.config.text_config
    vision = preprocessor.config.vision_config
    size = len(prompt)
    both_ways = preprocessor.config.model_type == "paligemma"
    depth = text.num_hidden_layers
    queries = text.num_attention_heads * text.head_dim
    keys = text.num_key_value_heads * text.head_dim
    block = 2 * text.hidden_size * (2 * queries + 2 * keys + 3 * text.intermediate_size)
    head = 2 * text.hidden_size * text.vocab_size

    def prefill(blocks: int, start: int) -> float:
        if not blocks:
            return 0
        seen = size if both_ways else (start + size) / 2
        # In the last block, all but the last position need only keys and values.
        return (size - start) * ((blocks - 1) * (block + 4 * queries * seen) + 4 * text.hidden_size * keys) + block

    tiles = prompt.inputs["pixel_values"].shape[:-3].numel()
    patches = (vision.image_size // vision.patch_size) ** 2
    per_patch = 4 * vision.hidden_size * (2 * vision.hidden_size + vision.intermediate_size + patches)
    total = tiles * patches * vision.num_hidden_layers * per_patch + prefill(depth, 0)
    steers = [edit for edit in request.edits if isinstance(edit, Steer)]
    for steer, tokens in zip(steers, reply_tokens, strict=True):
        start = 0 if both_ways else int(prompt.tokens.select(steer.target).argmax())
        total += prefill(depth - 1 - steer.layer, start) + tokens * head
        total += (tokens - 1) * depth * (block + 4 * queries * size)
    return float(total)
