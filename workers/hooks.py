"""Edits as hooks on a model's own modules."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from steering.models.model import Model, states_in
from steering.models.targets import Tokens
from workers.edits import Adapter, Edit, Knockout, Steer
from workers.intervention import Intervention


def edited(model: Model, edit: Edit | None, tokens: Tokens) -> AbstractContextManager[Any]:
    """Apply an edit to one call of `generate`."""
    match edit:
        case Steer():
            return _steered(model, edit, tokens)
        case Knockout():
            return _knocked_out(model, edit, tokens)
        case Adapter():
            return adapted(edit, lambda block, name: getattr(model.blocks[block].self_attn, name), model.network)
    return nullcontext()


@contextmanager
def replaced(module: nn.Module, name: str, stand_in: Any) -> Iterator[None]:
    """Give a module another method or submodule for a while."""
    original = getattr(module, name)
    is_inherited = not isinstance(original, nn.Module) and name not in vars(module)
    setattr(module, name, stand_in)
    try:
        yield
    finally:
        if is_inherited:
            delattr(module, name)
        else:
            setattr(module, name, original)


def push(steer: Steer, layer: int, mask: Tensor, output: Any) -> None:
    """Change a block's output. `mask`, [rows or 1, positions], covers any part of the prompt that the output has."""
    hidden = states_in(output)
    mask = pad(mask, (0, hidden.shape[1] - mask.shape[1]), value=steer.steers_reply)
    if mask.any():
        steered = Intervention([steer], layer, hidden)(hidden)
        hidden.copy_(torch.where(mask[..., None].to(hidden.device), steered, hidden))


@contextmanager
def _steered(model: Model, steer: Steer, tokens: Tokens) -> Iterator[None]:
    """The model's next forward pass reads the prompt, and the later ones read generated tokens."""
    prompt = torch.from_numpy(tokens.select(steer.target))[None]
    unread = dict.fromkeys(steer.layers, prompt)

    def change(layer: int, block: nn.Module, inputs: object, output: Any) -> None:
        push(steer, layer, unread.pop(layer, prompt[:, :0]), output)

    with ExitStack() as hooks:
        for layer in steer.layers:
            hooks.enter_context(model.blocks[layer].register_forward_hook(partial(change, layer)))
        yield


@contextmanager
def _knocked_out(model: Model, knockout: Knockout, tokens: Tokens) -> Iterator[None]:
    images = torch.from_numpy(tokens.select("image")).nonzero()[:, 0].to(model.network.device)
    seen = dict.fromkeys(model.blocks[knockout.layer + 1 :], 0)  # positions so far

    def hide(block: nn.Module, inputs: tuple[Tensor], options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        seen[block] += inputs[0].shape[1]
        positions = torch.arange(seen[block], device=images.device)
        mask = options["attention_mask"]
        queries = positions[-inputs[0].shape[1] :, None]
        if mask is None:  # transformers leaves out a mask that is plainly causal.
            mask = (positions <= queries)[None, None]
        hidden = torch.isin(positions[-mask.shape[-1] :], images) & ~torch.isin(queries, images)
        return inputs, options | {
            "attention_mask": mask.masked_fill(hidden, -torch.inf if mask.is_floating_point() else False)
        }

    with ExitStack() as hooks:
        for block in seen:
            hooks.enter_context(block.register_forward_pre_hook(hide, with_kwargs=True))
        yield


@contextmanager
def adapted(adapter: Adapter, projection: Callable[[int, str], nn.Module], network: Any) -> Iterator[None]:
    """Add to the last columns of each projection, since the values' may be joined behind the keys'."""

    def add(down: Tensor, up: Tensor, module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        output[..., -len(up) :] += inputs[0].float() @ down.T @ up.T

    with ExitStack() as hooks:
        for place, weights in adapter.weights.items():
            down, up = (torch.tensor(weight, device=network.device) for weight in weights)
            hooks.enter_context(projection(*place).register_forward_hook(partial(add, down, up)))
        yield
