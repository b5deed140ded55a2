"""Run a concept's sentences through a backbone, and hand the activations to each recipe."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from steering.concepts import Sentence
from steering.methods import Activations
from steering.model import Model
from steering.vectors import Recipe


def extract(backbone: Model, recipes: Sequence[Recipe]) -> list[Any]:
    layers_of = cache(partial(activations, backbone))
    return [recipe.derive(layers_of(recipe.sentences)) for recipe in recipes]


@torch.inference_mode()
def activations(backbone: Model, sentences: Sequence[Sentence]) -> list[Activations]:
    tokenizer, stack = backbone.codec.tokenizer, backbone.stack
    states: list[list[torch.Tensor]] = [[] for _ in stack.layers]
    is_anchor, numbers, words = [], [], []
    bos = stack.config.bos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    with ExitStack() as hooks:
        # Hooks, since the last of `hidden_states` is after the final norm. Position 0 is BOS, whose norm is huge.
        for block, kept in zip(stack.layers, states, strict=True):
            hooks.enter_context(block.register_forward_hook(lambda _, __, out, kept=kept: kept.append(out[0, 1:])))
        for number, sentence in enumerate(sentences):
            tokens = tokenizer(sentence.text, add_special_tokens=False, return_offsets_mapping=True)
            spans = sentence.spans
            is_anchor += [any(start < b and a < end for a, b in spans) for start, end in tokens["offset_mapping"]]
            words += [sentence.text[start:end].strip() for start, end in tokens["offset_mapping"]]
            numbers += [number] * len(tokens["input_ids"])
            ids = torch.tensor([[bos, *tokens["input_ids"]]], device=stack.device)
            stack(input_ids=ids, use_cache=False)
    layers = (torch.cat(kept).float().cpu().numpy() for kept in states)
    return [Activations(layer, np.array(is_anchor), np.array(numbers), words) for layer in layers]
