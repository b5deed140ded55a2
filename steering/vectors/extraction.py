"""Run a concept's sentences through a backbone, and hand the activations to each recipe."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch

from steering.concepts import Sentence
from steering.models.model import Model, states_in
from steering.vectors.methods import Activations
from steering.vectors.recipe import Backbone, Recipe


class Extractor:
    """A loaded backbone, which reads each set of sentences once."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.layers: dict[tuple[Sentence, ...], list[Activations]] = {}

    @classmethod
    def load(cls, backbone: Backbone, device: str) -> "Extractor":
        return cls(Model.load(backbone.checkpoint, backbone.dtype, device, {}))

    def derive(self, recipe: Recipe) -> Any:
        if recipe.sentences not in self.layers:
            self.layers[recipe.sentences] = activations(self.model, recipe.sentences)
        return recipe.derive(self.layers[recipe.sentences])

    def close(self) -> None:
        self.layers.clear()


def _keep(kept: list[torch.Tensor], block: object, inputs: object, output: Any) -> None:
    kept.append(states_in(output)[0, 1:])  # Position 0 is BOS, whose norm is huge.


def _opening_token(backbone: Model) -> int:
    """Qwen has no BOS, and some of its configs name none."""
    tokenizer = backbone.preprocessor.tokenizer
    in_config = getattr(backbone.stack.config, "bos_token_id", None)
    candidates = [tokenizer.bos_token_id, in_config, tokenizer.pad_token_id, *backbone.preprocessor.end_ids]
    return int(next(token for token in candidates if token is not None))


@torch.inference_mode()
def activations(backbone: Model, sentences: Sequence[Sentence]) -> list[Activations]:
    """Return each block's output at every token of the sentences."""
    tokenizer = backbone.preprocessor.tokenizer
    stack = backbone.stack
    bos = _opening_token(backbone)
    states: list[list[torch.Tensor]] = [[] for _ in stack.layers]
    is_anchor = []
    numbers = []
    words = []
    with ExitStack() as hooks:
        # Hooks, since the last of `hidden_states` is after the final norm.
        for block, kept in zip(stack.layers, states, strict=True):
            hooks.enter_context(block.register_forward_hook(partial(_keep, kept)))
        for number, sentence in enumerate(sentences):
            tokens = tokenizer(
                sentence.text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True
            )
            spans = sentence.spans
            for start, end in tokens["offset_mapping"]:
                is_anchor.append(any(start < stop and first < end for first, stop in spans))
                words.append(sentence.text[start:end].strip())
                numbers.append(number)
            ids = torch.tensor([[bos, *tokens["input_ids"]]], device=stack.device)
            stack(input_ids=ids, use_cache=False)
    layers = (torch.cat(kept).float().cpu().numpy() for kept in states)
    return [Activations(layer, np.array(is_anchor), np.array(numbers), words) for layer in layers]
