"""Run a concept's sentences through a backbone, and hand the activations to each recipe."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from steering.concepts import Sentence
from steering.methods import Activations
from steering.model import Model, states_in
from steering.vectors import Recipe


def extract(backbone: Model, recipes: Sequence[Recipe]) -> list[Any]:
    layers_of = cache(partial(activations, backbone))
    return [recipe.derive(layers_of(recipe.sentences)) for recipe in recipes]


def _keep(kept: list[torch.Tensor], block: object, inputs: object, output: Any) -> None:
    kept.append(states_in(output)[0, 1:])


@torch.inference_mode()
def activations(backbone: Model, sentences: Sequence[Sentence]) -> list[Activations]:
    tokenizer, stack = backbone.codec.tokenizer, backbone.stack
    states: list[list[torch.Tensor]] = [[] for _ in stack.layers]
    is_anchor, numbers, words = [], [], []
    # Qwen has no BOS, and some of its configs name none.
    openers = tokenizer.bos_token_id, getattr(stack.config, "bos_token_id", None), tokenizer.pad_token_id
    bos = next(token for token in (*openers, *backbone.codec.end_ids) if token is not None)
    with ExitStack() as hooks:
        # Hooks, since the last of `hidden_states` is after the final norm. Position 0 is BOS, whose norm is huge.
        for block, kept in zip(stack.layers, states, strict=True):
            hooks.enter_context(block.register_forward_hook(partial(_keep, kept)))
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
