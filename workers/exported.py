"""Apply an exported cell to a plain transformers model."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers
from torch import Tensor

from steering.errors import InputError
from steering.model import stack_of, states_in
from steering.portable import Portable
from steering.registry import TARGETS
from steering.targets import Marks
from workers.edits import Steer
from workers.hooks import push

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
    marks = Marks.of(processor or transformers.AutoTokenizer.from_pretrained(model.name_or_path), model.config)
    prompts, generate = _Prompts(edit, marks), model.generate

    @wraps(generate)
    def generating(*arguments: Any, **options: Any) -> Any:
        prompts.begin(model, arguments, options)
        if prompts.is_read:
            raise InputError(IN_ONE_PASS)
        with patch.object(prompts, "is_generating", True):
            return generate(*arguments, **options)

    with (
        patch.object(model, "generate", generating),
        model.register_forward_pre_hook(prompts.begin, with_kwargs=True),
        stack_of(model).layers[edit.layer].register_forward_hook(prompts.add, with_kwargs=True),
    ):
        yield


def _edit(path: Path, model: Any, changes: dict[str, Any]) -> Steer:
    vector, width = Portable.read(path), model.config.get_text_config().hidden_size
    about = vector.about | {name: value for name, value in changes.items() if value is not None}
    if lacking := [name for name in changes if name not in about]:
        raise InputError(f"{path} holds a vector and not a cell, so give {' and '.join(lacking)}")
    if about["layer"] not in vector.directions or about["layer"] >= len(stack_of(model).layers):
        raise InputError(f"layer {about['layer']} is not both in the model and in {path}: {[*vector.directions]}")
    if vector.width != width:
        raise InputError(f"{path} is {vector.width} wide, but the model is {width} wide")
    place = about["layer"], about["alpha"], TARGETS.check(about["target"])
    return Steer(vector.directions[about["layer"]], *place, about.get("operation") == "replace")


class _Prompts:
    """Follows a model's calls, to steer each prompt and none of its generated tokens."""

    def __init__(self, edit: Steer, marks: Marks) -> None:
        self.edit, self.marks, self.is_generating = edit, marks, False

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
            tokens = self.marks.tokens(ids[row].cpu()[kept].numpy())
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
