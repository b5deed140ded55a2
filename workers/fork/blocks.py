"""The language stack's own modules, opened at attention so that branches can share keys and values."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from steering.models.families import STACKS
from steering.models.model import Model, capped
from workers.edits import Adapter, ModelEdit
from workers.fork.attention import Weigh, adjusted, weigh
from workers.fork.layout import block_kinds
from workers.hooks import adapted


class Block(nn.Module):
    def __init__(self, block: Any, layer: int, kind: str, norms: tuple[str | None, str, str | None]) -> None:
        super().__init__()
        attention = block.self_attn
        self.layer = layer
        self.kind = kind
        self.head_dim: int = attention.head_dim
        self.scale: float = attention.scaling
        self.softcap: float | None = getattr(attention, "attn_logit_softcapping", None)
        self.query = attention.q_proj
        self.key_value = _joined([attention.k_proj, attention.v_proj])
        self.query_norm, self.key_norm = (getattr(attention, name, nn.Identity()) for name in ("q_norm", "k_norm"))
        self.before_attention = block.input_layernorm
        self.out = attention.o_proj
        self.mlp = block.mlp
        self.after_attention, self.before_mlp, self.after_mlp = (
            getattr(block, n) if n else nn.Identity() for n in norms
        )

    def open(self, hidden: Tensor, cos: Tensor, sin: Tensor, skip: int = 0) -> tuple[Tensor, Tensor, Tensor]:
        """[rows, positions, width] -> queries, keys and values, each [rows, heads, positions, head_dim].

        The first `skip` positions get no queries. `cos` and `sin` are [rows or 1, 1, positions, head_dim].
        """
        normed = self.before_attention(hidden)
        queries = self.query_norm(self._heads(self.query(normed[:, skip:])))
        keys, values = self._heads(self.key_value(normed)).chunk(2, dim=1)
        keys = self.key_norm(keys)
        return _rotated(queries, cos[:, :, skip:], sin[:, :, skip:]), _rotated(keys, cos, sin), values.contiguous()

    def _heads(self, projected: Tensor) -> Tensor:
        return projected.unflatten(-1, (-1, self.head_dim)).transpose(1, 2)

    def close(self, hidden: Tensor, attended: Tensor) -> Tensor:
        hidden = hidden + self.after_attention(self.out(attended.transpose(1, 2).flatten(2)))
        return hidden + self.after_mlp(self.mlp(self.before_mlp(hidden)))


def _rotated(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    if torch.compiler.is_compiling():  # A roll is the quicker as it stands, but compiles to a loop over single numbers.
        halves, cos, sin = (x.unflatten(-1, (2, -1)) for x in (heads, cos, sin))
        return (halves.flip(-2) * sin + halves * cos).contiguous().flatten(-2)
    return (heads.roll(heads.shape[-1] // 2, -1) * sin).addcmul_(heads, cos).contiguous()


def _joined(parts: list[nn.Linear]) -> nn.Linear:
    """One wide projection in place of several narrow ones."""
    joined = nn.Linear(parts[0].in_features, sum(part.out_features for part in parts), bias=False, device="meta")
    joined.weight = nn.Parameter(torch.cat([part.weight for part in parts]), requires_grad=False)
    if parts[0].bias is not None:
        joined.bias = nn.Parameter(torch.cat([part.bias for part in parts]), requires_grad=False)
    return joined


@dataclass(frozen=True)
class Kernels:
    """The steps of a block that torch.compile can fuse."""

    open: Callable[[Block, Tensor, Tensor, Tensor], tuple[Tensor, Tensor, Tensor]] = Block.open
    close: Callable[[Block, Tensor, Tensor], Tensor] = Block.close
    weigh: Weigh = weigh

    def fused(self, device: str) -> "Kernels":
        compiled = replace(self, open=_compiled(self.open), close=_compiled(self.close))
        if device == "cpu":
            return replace(compiled, weigh=_compiled(self.weigh, dynamic=True))
        # On a GPU, attention takes nearly twice as long with a compiled softmax, and so does flex attention.
        adjust = _compiled(adjusted, dynamic=True)
        return replace(compiled, weigh=lambda *arguments: adjust(*arguments).softmax(-1))


def _compiled(step: Callable[..., Any], dynamic: bool | None = None) -> Callable[..., Any]:
    """Compile once for any number of rows and positions. Unless all is `dynamic`, widths stay fixed, which lets loops
    over a head be vectorised."""
    compiled = torch.compile(step, dynamic=dynamic)

    def run(*arguments: Any) -> Any:
        tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
        if len(tensors[0]) == 1:  # A single row would be compiled apart.
            return step(*arguments)
        for tensor in tensors:
            torch._dynamo.maybe_mark_dynamic(tensor, [0, tensor.dim() - 2])
        return compiled(*arguments)

    return run


class Decoder:
    """Takes over a model's blocks: afterwards the model can embed a prompt, but no longer generate."""

    def __init__(self, model: Model) -> None:
        stack = model.stack
        for layer, kind in enumerate(block_kinds(stack)):
            stack.layers[layer] = Block(stack.layers[layer], layer, kind, STACKS[stack.config.model_type].norms)
        self.blocks: list[Block] = list(stack.layers)
        self.network = model.network
        self.embed = stack.get_input_embeddings()
        self.norm = stack.norm
        self.cap = model.cap

    def projection(self, layer: int, name: str) -> nn.Module:
        return {"q_proj": self.blocks[layer].query, "v_proj": self.blocks[layer].key_value}[name]

    def logits(self, hidden: Tensor) -> Tensor:
        return capped(self.network.lm_head(self.norm(hidden)), self.cap)

    def adapted(self, edit: ModelEdit | None) -> AbstractContextManager[None]:
        return adapted(edit, self.projection, self.network) if isinstance(edit, Adapter) else nullcontext()
