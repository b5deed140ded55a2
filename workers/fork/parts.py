"""The modules of a block, found under the names that its family gives them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from steering.models.families import Stack


@dataclass(frozen=True)
class Parts:
    """A norm that the family lacks is None."""

    head_dim: int
    scale: float
    before_attention: nn.Module
    query: nn.Module
    key_value: nn.Module  # all the key heads, and then all the value heads
    out: nn.Module
    before_mlp: nn.Module
    mlp: nn.Module
    query_norm: nn.Module | None = None
    key_norm: nn.Module | None = None
    after_attention: nn.Module | None = None
    after_mlp: nn.Module | None = None
    softcap: float | None = None
    is_parallel: bool = False  # whether the MLP reads the block's input, and not the sum after attention


def parts_of(block: Any, stack: Stack) -> Parts:
    match stack.layout:
        case "gpt2":
            return _gpt2(block)
        case "gpt_neox":
            return _gpt_neox(block)
    return _llama(block, stack)


def _llama(block: Any, stack: Stack) -> Parts:
    attention = block.self_attn
    after_attention, before_mlp, after_mlp = stack.norms
    return Parts(
        head_dim=attention.head_dim,
        scale=attention.scaling,
        before_attention=block.input_layernorm,
        query=attention.q_proj,
        key_value=_joined([attention.k_proj, attention.v_proj]),
        out=attention.o_proj,
        before_mlp=getattr(block, before_mlp),
        mlp=block.mlp,
        query_norm=getattr(attention, "q_norm", None),
        key_norm=getattr(attention, "k_norm", None),
        after_attention=getattr(block, after_attention) if after_attention else None,
        after_mlp=getattr(block, after_mlp) if after_mlp else None,
        softcap=getattr(attention, "attn_logit_softcapping", None),
    )


def _gpt2(block: Any) -> Parts:
    attention = block.attn
    query, *key_value = _split(_transposed(attention.c_attn), heads=1)
    return Parts(
        head_dim=attention.head_dim,
        scale=attention.scaling,
        before_attention=block.ln_1,
        query=query,
        key_value=_joined(key_value),
        out=_transposed(attention.c_proj),
        before_mlp=block.ln_2,
        mlp=nn.Sequential(_transposed(block.mlp.c_fc), block.mlp.act, _transposed(block.mlp.c_proj)),
    )


def _gpt_neox(block: Any) -> Parts:
    attention = block.attention
    query, *key_value = _split(attention.query_key_value, attention.config.num_attention_heads)
    return Parts(
        head_dim=attention.head_size,
        scale=attention.scaling,
        before_attention=block.input_layernorm,
        query=query,
        key_value=_joined(key_value),
        out=attention.dense,
        before_mlp=block.post_attention_layernorm,
        mlp=block.mlp,
        is_parallel=block.use_parallel_residual,
    )


def _linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    linear = nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
    linear.weight = nn.Parameter(weight.contiguous(), requires_grad=False)
    if bias is not None:
        linear.bias = nn.Parameter(bias.contiguous(), requires_grad=False)
    return linear


def _transposed(convolution: Any) -> nn.Linear:
    """GPT-2 keeps its weights as [inputs, outputs]."""
    return _linear(convolution.weight.T, convolution.bias)


def _joined(parts: Sequence[nn.Linear]) -> nn.Linear:
    """One wide projection in place of several narrow ones."""
    bias = None if parts[0].bias is None else torch.cat([part.bias for part in parts])
    return _linear(torch.cat([part.weight for part in parts]), bias)


def _split(whole: nn.Linear, heads: int) -> list[nn.Linear]:
    """Split a projection that gives the queries, keys and values of each of so many groups of heads in turn."""

    def third(values: Tensor, number: int) -> Tensor:
        return values.unflatten(0, (heads, 3, -1))[:, number].flatten(0, 1).clone()

    biases = [None if whole.bias is None else third(whole.bias, number) for number in range(3)]
    return [_linear(third(whole.weight, number), bias) for number, bias in enumerate(biases)]
