"""The language stack's own modules, opened at attention so that branches can share keys and values."""

from collections.abc import Callable, Sequence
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
from workers.fork.parts import Parts, parts_of
from workers.hooks import adapted


class Block(nn.Module):
    def __init__(self, parts: Parts, layer: int, kind: str) -> None:
        super().__init__()
        self.layer = layer
        self.kind = kind
        self.head_dim = parts.head_dim
        self.scale = parts.scale
        self.softcap = parts.softcap
        self.is_parallel = parts.is_parallel
        self.before_attention = parts.before_attention
        self.query = parts.query
        self.key_value = parts.key_value
        self.query_norm = parts.query_norm or nn.Identity()
        self.key_norm = parts.key_norm or nn.Identity()
        self.out = parts.out
        self.after_attention = parts.after_attention or nn.Identity()
        self.before_mlp = parts.before_mlp
        self.mlp = parts.mlp
        self.after_mlp = parts.after_mlp or nn.Identity()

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
        summed = hidden + self.after_attention(self.out(attended.transpose(1, 2).flatten(2)))
        normed = self.before_mlp(hidden if self.is_parallel else summed)
        output: Tensor = summed + self.after_mlp(self.mlp(normed))
        return output


def _rotated(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    size = cos.shape[-1]
    if not size:  # GPT-2 has no rotation.
        return heads.contiguous()
    if size < heads.shape[-1]:  # GPT-NeoX rotates only the start of each head.
        return torch.cat([_rotated(heads[..., :size], cos, sin), heads[..., size:]], dim=-1).contiguous()
    if torch.compiler.is_compiling():  # A roll is the quicker as it stands, but compiles to a loop over single numbers.
        halves, cos, sin = (x.unflatten(-1, (2, -1)) for x in (heads, cos, sin))
        return (halves.flip(-2) * sin + halves * cos).contiguous().flatten(-2)
    return (heads.roll(heads.shape[-1] // 2, -1) * sin).addcmul_(heads, cos).contiguous()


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
        layout = STACKS[stack.config.model_type]
        for layer, kind in enumerate(block_kinds(model)):
            model.blocks[layer] = Block(parts_of(model.blocks[layer], layout), layer, kind)
        self.blocks: list[Block] = list(model.blocks)
        self.network = model.network
        self.device = model.network.device
        self.token_embeddings = stack.get_input_embeddings()
        self.position_embeddings = getattr(stack, "wpe", None)
        self.norm = getattr(stack, layout.final_norm)
        self.cap = model.cap

    def embed(self, tokens: Sequence[int], positions: Sequence[int]) -> Tensor:
        """Return the first block's input for generated tokens: [tokens, width]."""
        hidden: Tensor = self.token_embeddings(torch.tensor(tokens, device=self.device))
        if self.position_embeddings is not None:
            hidden = hidden + self.position_embeddings(torch.tensor(positions, device=self.device))
        return hidden

    def projection(self, layer: int, name: str) -> nn.Module:
        return {"q_proj": self.blocks[layer].query, "v_proj": self.blocks[layer].key_value}[name]

    def logits(self, hidden: Tensor) -> Tensor:
        return capped(self.network.get_output_embeddings()(self.norm(hidden)), self.cap)

    def adapted(self, edit: ModelEdit | None) -> AbstractContextManager[None]:
        return adapted(edit, self.projection, self.network) if isinstance(edit, Adapter) else nullcontext()
