"""Run a concept's sentences through a backbone, and derive a direction for every layer."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache, partial

import numpy as np
import torch

from steering.concepts import Sentence
from steering.methods import Activations, Floats
from steering.model import Model
from steering.registry import METHODS
from steering.vectors import Recipe


def extract(backbone: Model, recipes: Sequence[Recipe]) -> list[Floats]:
    """Return [layers, width] for each recipe."""
    layers_of = cache(partial(activations, backbone))
    return [
        np.stack([METHODS.load(recipe.method)(layer, recipe.seed) for layer in layers_of(recipe.sentences)])
        for recipe in recipes
    ]


@torch.inference_mode()
def activations(backbone: Model, sentences: Sequence[Sentence]) -> list[Activations]:
    tokenizer, stack = backbone.codec.tokenizer, backbone.stack
    states: list[list[torch.Tensor]] = [[] for _ in stack.layers]
    is_anchor = []
    bos = stack.config.bos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    with ExitStack() as hooks:
        # Hooks, since the last of `hidden_states` is after the final norm. Position 0 is BOS, whose norm is huge.
        for block, kept in zip(stack.layers, states, strict=True):
            hooks.enter_context(block.register_forward_hook(lambda _, __, out, kept=kept: kept.append(out[0, 1:])))
        for sentence in sentences:
            tokens = tokenizer(sentence.text, add_special_tokens=False, return_offsets_mapping=True)
            spans = sentence.spans
            is_anchor += [any(start < b and a < end for a, b in spans) for start, end in tokens["offset_mapping"]]
            ids = torch.tensor([[bos, *tokens["input_ids"]]], device=stack.device)
            stack(input_ids=ids, use_cache=False)
    return [Activations(torch.cat(kept).float().cpu().numpy(), np.array(is_anchor), len(sentences)) for kept in states]
