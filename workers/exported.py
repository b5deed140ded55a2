"""Apply an exported cell to a plain transformers model."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import torch
import transformers
from torch import Tensor

from steering.errors import InputError, unknown
from steering.models.model import blocks_of, states_in
from steering.models.targets import SpecialTokens
from steering.registry import TARGETS
from steering.vectors.files import VectorFile
from workers.edits import ALL_LAYERS, Operation, Steer, source_layers
from workers.hooks import push, replaced

IN_ONE_PASS = "steering needs the whole prompt in one pass: no filled cache, and no chunked prefill"
DEFAULTS: dict[str, Any] = {"span": 1, "operation": "add", "keep_norm": False}


@contextmanager
def steer(
    model: Any,
    cell: Path | str,
    processor: Any = None,
    *,
    layer: int | None = None,
    alpha: float | None = None,
    target: str | None = None,
    span: int | Literal["all"] | None = None,
    operation: Operation | None = None,
    keep_norm: bool | None = None,
) -> Iterator[None]:
    """Steer every `model.generate(...)` or `model(...)` in the block, as the sweep did.

    `processor`, or a tokenizer, tells which tokens are special; by default it is loaded from the model's own path.
    The keywords replace the file's values. If it holds a vector and not a cell, the first three are needed.
    """
    place = {"layer": layer, "alpha": alpha, "target": target}
    edit = _edit(Path(cell), model, place | {"span": span, "operation": operation, "keep_norm": keep_norm})
    special_tokens = SpecialTokens.of(
        processor or transformers.AutoTokenizer.from_pretrained(model.name_or_path), model.config
    )
    prompts = _Prompts(edit, special_tokens)
    generate = model.generate

    @wraps(generate)
    def generating(*arguments: Any, **options: Any) -> Any:
        prompts.begin(model, arguments, options)
        if prompts.is_read:
            raise InputError(IN_ONE_PASS)
        prompts.is_generating = True
        try:
            return generate(*arguments, **options)
        finally:
            prompts.is_generating = False

    with ExitStack() as hooks:
        hooks.enter_context(replaced(model, "generate", generating))
        hooks.enter_context(model.register_forward_pre_hook(prompts.begin, with_kwargs=True))
        for number in edit.layers:
            block = blocks_of(model)[number]
            hooks.enter_context(block.register_forward_hook(partial(prompts.change, number), with_kwargs=True))
        yield


def _edit(path: Path, model: Any, changes: dict[str, Any]) -> Steer:
    vector = VectorFile.read(path)
    about = DEFAULTS | vector.about | {name: value for name, value in changes.items() if value is not None}
    lacking = [name for name in changes if name not in about]
    if lacking:
        raise InputError(f"{path} holds a vector and not a cell, so give {' and '.join(lacking)}")
    if about["operation"] not in get_args(Operation):
        raise InputError(unknown("operation", about["operation"], get_args(Operation)))
    if about["span"] != ALL_LAYERS and not (isinstance(about["span"], int) and about["span"] > 0):
        raise InputError(f"the span must be a number of layers, or '{ALL_LAYERS}'")
    depth = len(blocks_of(model))
    sources = source_layers(about["layer"], about["span"], depth)
    for layer in sources.values():
        if layer not in vector.layers or layer >= depth:
            raise InputError(f"layer {layer} is not both in the model and in {path}: {vector.layers}")
    misfit = vector.misfit("the model", model.config.get_text_config().hidden_size, depth)
    if misfit:
        raise InputError(f"{path}: {misfit}")
    directions = np.stack([vector.directions[layer] for layer in sources.values()])
    target = TARGETS.check(about["target"])
    return Steer(directions, min(sources), about["alpha"], target, about["operation"], about["keep_norm"])


class _Prompts:
    """Follows a model's calls, to tell each prompt from the tokens that are generated after it."""

    def __init__(self, edit: Steer, special_tokens: SpecialTokens) -> None:
        self.edit = edit
        self.special_tokens = special_tokens
        self.is_generating = False

    def begin(self, model: object, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        if self.is_generating:
            return
        self.is_read = any(isinstance(x, transformers.Cache) and x.get_seq_length() for x in options.values())
        if self.is_read:  # A step of the caller's own decoding loop.
            return
        ids = arguments[0] if arguments else options.get("input_ids", options.get("inputs"))
        if not isinstance(ids, Tensor):
            raise InputError("steering needs the prompt's input_ids, to find its target")
        given = options.get("attention_mask")
        self.mask = torch.zeros(ids.shape, dtype=torch.bool)
        for row, kept in enumerate(~self.mask if given is None else given.bool().cpu()):  # Padding is no token.
            tokens = self.special_tokens.tokens(ids[row].cpu()[kept].numpy())
            self.mask[row, kept] = torch.from_numpy(tokens.select(self.edit.target))

    def change(self, layer: int, block: object, arguments: Any, options: dict[str, Any], output: Any) -> None:
        rows, positions, _ = states_in(output).shape
        has_cache = any(isinstance(given, transformers.Cache) for given in (*arguments, *options.values()))
        if self.is_read and has_cache:  # Without a cache, every step reads the prompt again.
            push(self.edit, layer, torch.zeros(1, 0, dtype=torch.bool), output)
            return
        if positions < self.mask.shape[1]:
            raise InputError(IN_ONE_PASS)
        push(self.edit, layer, self.mask.repeat_interleave(rows // len(self.mask), 0), output)  # Beams repeat rows.
        self.is_read = layer == self.edit.layers[-1]
