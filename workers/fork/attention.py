"""Attention over a stretch of prompt positions."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import pad, scaled_dot_product_attention


@dataclass(frozen=True)
class Tiling:
    """Scores are computed a tile at a time: few enough to stay in a CPU's cache, and to fit a GPU's memory."""

    queries: int
    scores: int


TILINGS = {"cpu": Tiling(queries=128, scores=1 << 21), "cuda": Tiling(queries=2048, scores=1 << 28)}
SHORT = 256  # A prompt up to this long is cut finer.
# Rows that end in part of a vector slow a CPU's softmax, and a GPU's matrix products, several times over.
KEY_MULTIPLE = {"cpu": 32, "cuda": 8}
FUSED = {"cpu": False, "cuda": True}  # whether torch's fused attention beats plain matrix products

Weigh = Callable[[Tensor, Tensor | None, float, float | None], Tensor]


def adjusted(scores: Tensor, bias: Tensor | None, scale: float, softcap: float | None) -> Tensor:
    if softcap is not None:
        scores = torch.tanh(scores * (scale / softcap))
        scale = softcap
    if bias is not None:
        return torch.add(bias, scores, alpha=scale)
    return scores if scale == 1 else scores * scale


def weigh(scores: Tensor, bias: Tensor | None, scale: float, softcap: float | None) -> Tensor:
    """Turn raw scores into attention weights."""
    return adjusted(scores, bias, scale, softcap).softmax(-1)


def as_bias(visible: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf)


@dataclass(frozen=True)
class Tile:
    queries: slice
    keys: int  # none of these queries sees past this many
    bias: Tensor | None


class Mask:
    """Which keys each query sees, cut into tiles so that most of a causal mask's hidden half is never computed."""

    def __init__(self, visible: Tensor, dtype: torch.dtype, tiling: Tiling | None = None) -> None:
        self.tiling = tiling or TILINGS[visible.device.type]
        queries, keys = visible.shape
        multiple = KEY_MULTIPLE[visible.device.type]
        self.padding = -keys % multiple  # how many hidden keys the caller must append
        self.causal = FUSED[visible.device.type] and torch.equal(visible, torch.ones_like(visible).tril(keys - queries))
        self.visible = visible = pad(visible, (0, self.padding))
        self.tiles = []
        size = self.tiling.queries // (4 if keys <= SHORT else 1)
        # A tile ends where its keys fill whole vectors, and none is less than half the size.
        cuts = [cut for cut in range((queries - keys) % size, queries - size // 2, size) if cut > size // 2]
        for start, stop in pairwise([0, *cuts, queries]):
            part = visible[start:stop]
            part = part[:, : (int(part.any(0).nonzero().max()) // multiple + 1) * multiple]
            bias = None if part.all() else as_bias(part, dtype).contiguous()
            self.tiles.append(Tile(slice(start, stop), part.shape[1], bias))


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Mask, scale: float, softcap: float | None, weigh: Weigh = weigh
) -> Tensor:
    """All are [rows, heads, positions, head_dim]. Several query heads may share a key head."""
    # The fused kernel has no soft-cap.
    if FUSED[queries.device.type] and softcap is None:
        size = keys.shape[2] - mask.padding * mask.causal
        bias = causal_lower_right(queries.shape[2], size) if mask.causal else mask.visible
        keys, values = (x[:, :, :size].repeat_interleave(queries.shape[1] // x.shape[1], 1) for x in (keys, values))
        return scaled_dot_product_attention(queries, keys, values, bias, scale=scale)

    def tile_of(rows: slice, tile: Tile) -> Tensor:
        q = queries[rows, :, tile.queries]
        k = keys[rows, :, : tile.keys]
        v = values[rows, :, : tile.keys]
        scores = q.reshape(*k.shape[:2], -1, k.shape[3]) @ k.mT
        weights = weigh(scores.view(*q.shape[:3], -1), tile.bias, scale, softcap)
        return (weights.view_as(scores) @ v).view(q.shape)

    scores_per_row = queries.shape[1] * mask.tiles[0].queries.stop * keys.shape[2]
    step = max(1, mask.tiling.scores // scores_per_row)
    if step >= len(queries) and len(mask.tiles) == 1:
        return tile_of(slice(None), mask.tiles[0])
    attended = torch.empty_like(queries)
    for rows in (slice(start, start + step) for start in range(0, len(queries), step)):
        for tile in mask.tiles:
            attended[rows, :, tile.queries] = tile_of(rows, tile)
    return attended
