"""Make a model quick on a CPU: prepacked weights, plain matrix products for attention, and memory that stays mapped."""

import ctypes
import mmap
import platform
from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

from workers.fork.attention import Mask, Tiling, attend

PACKED_FOR_ROWS = 1024
# Patches have no mask whose hidden half small tiles would skip. Large tiles of one head repack its keys less often.
VISION_TILING = Tiling(queries=512, scores=1 << 19)
HEAP_BYTES = 1900 << 20  # under the size at which glibc would hand it back
# From glibc's malloc.h
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4

# oneDNN applies these while a product is still in cache: class name -> its operation and algorithm.
ACTIVATIONS = {"SiLUActivation": ("swish", ""), "GELUTanh": ("gelu", "tanh")}
ACTIVATED = {"act_fn": "gate_proj", "activation_fn": "fc1"}  # in an MLP: an activation, and the layer that feeds it


def _product(x: Tensor, weight: Tensor, bias: Tensor | None, operation: str, algorithm: str) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, operation, [], algorithm)
    return output


# torch.compile takes a packed weight only as a constant, which would mean compiling every block apart.
_opaque_product = torch.library.custom_op("steering::packed_product", _product, mutates_args=())
_opaque_product.register_fake(lambda x, weight, *_: x.new_empty(*x.shape[:-1], weight.shape[0]))


class PackedLinear(nn.Module):
    """A linear layer whose weight is laid out for oneDNN once, not at every call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight, PACKED_FOR_ROWS)
        self.weight = nn.Parameter(packed, requires_grad=False)
        self.bias = linear.bias
        self.activation = ("none", "")

    def forward(self, x: Tensor) -> Tensor:
        product = _opaque_product if torch.compiler.is_compiling() else _product
        return product(x, self.weight, self.bias, *self.activation)


def tune(network: Any) -> None:
    if platform.libc_ver()[0] == "glibc":
        _spare_page_faults()
    # In float32, torch's fused attention is the quicker on an image's many patches.
    if hasattr(network.config, "vision_config") and network.dtype != torch.float32:
        AttentionInterface.register("tiled", _vision_attention)
        AttentionMaskInterface.register("tiled", sdpa_mask)
        network.set_attn_implementation({"vision_config": "tiled"})
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.register_forward_hook(_by_patch)
    if is_worth_packing(network.dtype):
        for module in list(network.modules()):
            _pack(module)


@cache
def _spare_page_faults() -> None:
    """By default glibc hands large blocks back to the kernel, and each big tensor is paged in afresh."""
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    heap = torch.empty(HEAP_BYTES + mmap.PAGESIZE, dtype=torch.uint8)  # Freed untouched, it serves later tensors.
    start = heap.data_ptr() + -heap.data_ptr() % mmap.PAGESIZE
    libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(HEAP_BYTES), mmap.MADV_HUGEPAGE)


def _by_patch(module: nn.Module, pixels: Any, embeddings: Tensor) -> Tensor:
    """Keep each patch's numbers together. Otherwise every norm in the vision tower must first transpose its input."""
    return embeddings.contiguous(memory_format=torch.channels_last)


def _pack(module: nn.Module) -> None:
    for name, child in module.named_children():
        if type(child) is nn.Linear:
            setattr(module, name, PackedLinear(child))
    for name, feeder in ACTIVATED.items():
        activation = ACTIVATIONS.get(type(getattr(module, name, None)).__name__)
        linear = getattr(module, feeder, None)
        if activation and isinstance(linear, PackedLinear):
            linear.activation = activation
            setattr(module, name, nn.Identity())


def is_worth_packing(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available() or platform.machine() != "x86_64":
        return False
    if dtype == torch.float32:  # With only AVX2, oneDNN's products and activations are slower than torch's own.
        return torch.backends.cpu.get_cpu_capability() == "AVX512"
    return dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()


@lru_cache(maxsize=4)
def _unmasked(size: int, dtype: torch.dtype) -> Mask:
    return Mask(torch.ones(size, size, dtype=torch.bool), dtype, VISION_TILING)


def _by_head(states: Tensor) -> Tensor:
    """Give each head of each image a row of its own."""
    return states.flatten(0, 1)[:, None]


def _vision_attention(
    module: nn.Module, queries: Tensor, keys: Tensor, values: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    if attention_mask is not None:  # Padded images.
        return AttentionInterface()["sdpa"](module, queries, keys, values, attention_mask, **options)
    everything = _unmasked(queries.shape[2], queries.dtype)
    keys, values = (pad(x, (0, 0, 0, everything.padding)).contiguous() for x in (keys, values))
    attended = attend(_by_head(queries * options["scaling"]), _by_head(keys), _by_head(values), everything, 1, None)
    return attended.view(queries.shape).transpose(1, 2), None
