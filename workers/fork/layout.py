"""What a model feeds its blocks for one prompt, recorded from its own forward pass."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from steering.models.model import Model, blocks_name
from steering.models.preprocessor import Prompt
from steering.models.targets import Tokens
from workers.edits import Adapter, Knockout, ModelEdit
from workers.hooks import replaced


@dataclass(frozen=True)
class Frame:
    """Rotary angles and attention mask for one kind of block, over the prompt and the longest reply."""

    cos: Tensor  # [positions, the part of a head that is rotated]
    sin: Tensor  # with its first half negated, so that a rotation needs only a roll
    visible: Tensor  # [queries, keys]


@dataclass(frozen=True)
class Layout:
    embeddings: Tensor  # [prompt, width], with the vision tower's output in place
    frames: dict[str, Frame]  # by kind of block
    injections: dict[int, Tensor]  # Qwen3-VL adds more of the tower's output before early blocks: [positions, width]
    tokens: Tokens
    max_new_tokens: int
    # The opening runs to the end of the last image, unless it attends forwards. Other questions may begin with it.
    opening_ids: tuple[int, ...] = ()
    starts: dict[str, int] = field(default_factory=dict)  # what `start_of` has found, by target

    def __len__(self) -> int:
        return len(self.embeddings)

    @property
    def nbytes(self) -> int:
        frames = sum(frame.visible.nbytes + 2 * frame.cos.nbytes for frame in self.frames.values())
        return frames + self.embeddings.nbytes * (1 + len(self.injections))

    @property
    def opening(self) -> int:
        return len(self.opening_ids)

    def start_of(self, edit: ModelEdit) -> int:
        """The first position whose states an edit can change."""
        if isinstance(edit, Adapter):
            return 0
        target = "image" if isinstance(edit, Knockout) else edit.target
        if target not in self.starts:
            self.starts[target] = self.first_affected(int(self.tokens.select(target).argmax()))
        return self.starts[target]

    def first_affected(self, first_steered: int) -> int:
        """Positions before the first steered one keep their states, unless they attend forwards, as in PaliGemma."""
        looks_ahead = any(frame.visible[:first_steered, first_steered:].any() for frame in self.frames.values())
        return 0 if looks_ahead else first_steered

    def blinded(self) -> "Layout":
        """Hide the image from every other position. Nothing then reads the image's own states, so they may be any."""
        is_image = torch.from_numpy(self.tokens.select("image")).to(self.embeddings.device)
        is_image = pad(is_image, (0, self.max_new_tokens))
        hidden = is_image & ~is_image[:, None]
        return replace(self, frames={kind: replace(f, visible=f.visible & ~hidden) for kind, f in self.frames.items()})


def block_kinds(model: Model) -> list[str]:
    return getattr(model.stack.config, "layer_types", None) or ["full_attention"] * len(model.blocks)


class _Recorder(nn.Module):
    """Stands in for a block, and keeps its arguments. It returns zeros, so the next gets only what the model adds."""

    def forward(self, hidden: Tensor, *_: Any, **arguments: Any) -> Tensor:
        self.hidden = hidden
        self.arguments = arguments
        return torch.zeros_like(hidden)

    def frame(self) -> Frame:
        no_angles = self.hidden[..., :0]
        cos, sin = self.arguments.get("position_embeddings", (no_angles, no_angles))
        sin = torch.cat([-sin[..., : sin.shape[-1] // 2], sin[..., sin.shape[-1] // 2 :]], dim=-1)
        mask = self.arguments.get("attention_mask")
        size = self.hidden.shape[1]
        if mask is None:  # transformers leaves out a mask that is plainly causal.
            return Frame(cos[0], sin[0], torch.ones(size, size, dtype=torch.bool, device=cos.device).tril())
        return Frame(cos[0], sin[0], mask[0, 0] == 0 if mask.is_floating_point() else mask[0, 0])


def record(model: Model, prompt: Prompt, max_new_tokens: int) -> Layout:
    """Run all of the model but its blocks, on the prompt and a placeholder reply."""
    inputs = model.to_device(prompt.followed_by(model.preprocessor.end_ids[:1] * max_new_tokens))
    stack = model.stack
    recorders = [_Recorder() for _ in model.blocks]
    with replaced(stack, blocks_name(stack), nn.ModuleList(recorders)):
        model.network.base_model(**inputs, use_cache=False)
    by_kind = dict(zip(block_kinds(model), recorders, strict=True))
    frames = {kind: recorder.frame() for kind, recorder in by_kind.items()}
    injections = {layer: each.hidden[0] for layer, each in enumerate(recorders) if layer and each.hidden.any()}
    layout = Layout(recorders[0].hidden[0, : len(prompt)], frames, injections, prompt.tokens, max_new_tokens)
    after_images = len(np.trim_zeros(prompt.tokens.is_image[:-1], "b"))
    opening = prompt.inputs["input_ids"][0, : layout.first_affected(after_images)]
    return replace(layout, opening_ids=tuple(opening.tolist()))


def reworded(model: Model, layout: Layout, prompt: Prompt, max_new_tokens: int) -> Layout:
    """Lay out another prompt about the same images, without the vision tower."""
    other = record(model, prompt.without_pixels(), max_new_tokens)
    here, there = (torch.from_numpy(each.tokens.is_image).nonzero()[:, 0] for each in (other, layout))
    other.embeddings[here] = layout.embeddings[there]
    for layer, injection in layout.injections.items():
        other.injections[layer] = injection.new_zeros(len(other) + other.max_new_tokens, injection.shape[1])
        other.injections[layer][here] = injection[there]
    return other
