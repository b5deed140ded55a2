"""Apply an exported cell to a plain transformers model."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from steering.errors import InputError
from steering.models.model import stack_of, states_in
from steering.models.targets import SpecialTokens
from steering.registry import TARGETS
from steering.vectors.files import VectorFile
from workers.edits import Steer
from workers.hooks import push, replaced

IN_ONE_PASS = "steering needs the whole prompt in one pass: no filled cache, and no chunked prefill"


@contextmanager
def steer(
    model: Any,
    cell: Path | str,
    processor: Any = None,
    *,
    layer: int | None = None,
    alpha: float | None = None,
    target: str | None = None,
) -> Iterator[None]:
    """Steer the prompt of every `model.generate(...)` or `model(...)` in the block, as the sweep did.

    `processor`, or a tokenizer, tells which tokens are special; by default it is loaded from the model's own path.
    `layer`, `alpha` and `target` replace the file's, and are needed if it holds a vector and not a cell.
    """
    edit = _edit(Path(cell), model, {"layer": layer, "alpha": alpha, "target": target})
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

    with (
        replaced(model, "generate", generating),
        model.register_forward_pre_hook(prompts.begin, with_kwargs=True),
        stack_of(model).layers[edit.layer].register_forward_hook(prompts.add, with_kwargs=True),
    ):
        yield


def _edit(path: Path, model: Any, changes: dict[str, Any]) -> Steer:
    vector = VectorFile.read(path)
    about = vector.about | {name: value for name, value in changes.items() if value is not None}
    lacking = [name for name in changes if name not in about]
    if lacking:
        raise InputError(f"{path} holds a vector and not a cell, so give {' and '.join(lacking)}")
    layer = about["layer"]
    depth = len(stack_of(model).layers)
    if layer not in vector.layers or layer >= depth:
        raise InputError(f"layer {layer} is not both in the model and in {path}: {vector.layers}")
    misfit = vector.misfit("the model", model.config.get_text_config().hidden_size, depth)
    if misfit:
        raise InputError(f"{path}: {misfit}")
    replaces = about.get("operation") == "replace"
    return Steer(vector.directions[layer], layer, about["alpha"], TARGETS.check(about["target"]), replaces)


class _Prompts:
    """Follows a model's calls, to steer each prompt and none of its generated tokens."""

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

    def add(self, block: object, arguments: object, options: dict[str, Any], output: Any) -> None:
        # Without a cache, every step reads the prompt again.
        if self.is_read and any(isinstance(option, transformers.Cache) for option in options.values()):
            return
        rows, positions, _ = states_in(output).shape
        if positions < self.mask.shape[1]:
            raise InputError(IN_ONE_PASS)
        push(self.edit, self.mask.repeat_interleave(rows // len(self.mask), 0), output)  # Beams repeat each row.
        self.is_read = True
