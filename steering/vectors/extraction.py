"""Run a concept's sentences or pairs through a backbone, and hand the activations to each recipe."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

from steering.concepts import Sentence
from steering.concepts.pairs import Pairs, Read, Side
from steering.errors import InputError
from steering.framing import Framing
from steering.models.model import Model, states_in
from steering.vectors.methods import Activations
from steering.vectors.recipe import Backbone, Recipe


class Extractor:
    """A loaded backbone, which reads each set of sentences or pairs once."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.layers: dict[tuple[Sentence, ...] | Pairs, list[Activations]] = {}

    @classmethod
    def load(cls, backbone: Backbone, device: str) -> "Extractor":
        return cls(Model.load(backbone.checkpoint, backbone.dtype, device, backbone.processor))

    def derive(self, recipe: Recipe) -> Any:
        examples = recipe.pairs or recipe.sentences
        if examples not in self.layers:
            self.layers[examples] = self._read(examples)
        return recipe.derive(self.layers[examples])

    def _read(self, examples: tuple[Sentence, ...] | Pairs) -> list[Activations]:
        if isinstance(examples, Pairs):
            return pair_activations(self.model, examples)
        return activations(self.model, examples)

    def close(self) -> None:
        self.layers.clear()


def _block_outputs(backbone: Model, module: Any, inputs: dict[str, torch.Tensor]) -> list[torch.Tensor]:
    """Run a part of the backbone, and return each block's output: [positions, width]."""
    outputs = []
    with ExitStack() as hooks:
        for block in backbone.blocks:  # Hooks, since the last of `hidden_states` is after the final norm.
            hooks.enter_context(block.register_forward_hook(lambda _, __, out: outputs.append(states_in(out)[0])))
        module(**backbone.to_device(inputs), use_cache=False)
    return outputs


def _read_bare(backbone: Model, ids: Sequence[int]) -> list[torch.Tensor]:
    return _block_outputs(backbone, backbone.stack, {"input_ids": torch.tensor([[*_opening(backbone), *ids]])})


def _opening(backbone: Model) -> list[int]:
    """Return what goes before bare text. Qwen has no BOS, and some of its configs name none."""
    preprocessor = backbone.preprocessor
    if not (preprocessor.forces_bos or preprocessor.bos):
        return []
    tokenizer = preprocessor.tokenizer
    in_config = getattr(backbone.stack.config, "bos_token_id", None)
    candidates = [tokenizer.bos_token_id, in_config, tokenizer.pad_token_id, *preprocessor.end_ids]
    return [next(token for token in candidates if token is not None)]


@torch.inference_mode()
def activations(backbone: Model, sentences: Sequence[Sentence]) -> list[Activations]:
    """Return each block's output at every token of the sentences. Position 0 is left out, since its norm is huge."""
    tokenizer = backbone.preprocessor.tokenizer
    first = 0 if _opening(backbone) else 1
    states = []
    is_anchor = []
    numbers = []
    words = []
    for number, sentence in enumerate(sentences):
        tokens = tokenizer(
            sentence.text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True
        )
        spans = sentence.spans
        for start, end in tokens["offset_mapping"][first:]:
            is_anchor.append(any(start < stop and begin < end for begin, stop in spans))
            words.append(sentence.text[start:end].strip())
            numbers.append(number)
        states.append([output[1:] for output in _read_bare(backbone, tokens["input_ids"])])
    if all(is_anchor) or not any(is_anchor):
        raise InputError("without a BOS, a sentence's first token is not read; put more words before the anchors")
    layers = (torch.cat(of_layer).float().cpu().numpy() for of_layer in zip(*states, strict=True))
    return [Activations(layer, np.array(is_anchor), np.array(numbers), words) for layer in layers]


@torch.inference_mode()
def pair_activations(backbone: Model, pairs: Pairs) -> list[Activations]:
    """Return each block's output for each side of each pair."""
    sides = [side for pair in pairs.pairs for side in pair]
    states = torch.stack([_side_states(backbone, side, pairs.read) for side in sides], dim=1).cpu().numpy()
    places = np.arange(len(sides))
    return [Activations(layer, places % 2 == 0, places // 2, [side.text for side in sides]) for layer in states]


def _side_states(backbone: Model, side: Side, read: Read) -> torch.Tensor:
    """[layers, width]"""
    preprocessor = backbone.preprocessor
    if side.is_reply:
        framing = Framing(system=side.system, prefill=side.text)
        prompt = preprocessor.prompt([picture.read() for picture in side.pictures], side.question, 0, framing)
        ids = preprocessor.prefill_ids(framing)
        outputs = _block_outputs(backbone, backbone.network.base_model, prompt.inputs)
    else:
        ids = preprocessor.tokenizer.encode(side.text, add_special_tokens=False, split_special_tokens=True)
        size = len(_opening(backbone)) + len(ids)
        if size > preprocessor.longest:
            raise InputError(f"a pair's text has {size} tokens, and the model reads {preprocessor.longest}")
        outputs = _read_bare(backbone, ids)
    count = len(ids) if read == "mean" else 1
    count = max(1, min(count, len(outputs[0]) - 1))  # Position 0 is left out, unless it is all there is.
    return torch.stack([output[-count:].float().mean(dim=0) for output in outputs])
