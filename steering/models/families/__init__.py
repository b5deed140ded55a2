"""What differs between families of models. These modules import no torch, so a plan can read them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

IMAGE_SETTINGS: dict[str, Any] = {
    "size": dict[Literal["longest_edge", "shortest_edge", "height", "width"], int],
    "resample": int,
    "rescale_factor": float,
    **dict.fromkeys(["do_resize", "do_rescale", "do_normalize"], bool),
    **dict.fromkeys(["image_mean", "image_std"], list[float]),
}


@dataclass(frozen=True)
class Family:
    images: Literal["never", "optional", "always"]
    # processor, the pieces of text that have an image between each two, and any system prompt -> the text that the
    # processor reads
    template: Callable[[Any, Sequence[str], str], str]
    # What `processor:` may set, with types. transformers would ignore other keys in silence.
    settings: dict[str, Any] = field(default_factory=dict)
    # config, processor settings -> about how many tokens an image takes, for estimates
    image_tokens: Callable[[dict[str, Any], dict[str, Any]], int] = lambda config, settings: 0
    # config, processor settings -> further settings that those call for. It raises if the model cannot follow them.
    implied_settings: Callable[[dict[str, Any], dict[str, Any]], dict[str, Any]] = lambda config, settings: {}
    has_one_image_size: bool = False  # whether the vision tower takes only images of its own size
    reply_type: int = 0  # a reply's `token_type_ids`
    is_causal: bool = True  # whether no position of a prompt attends to later text
    adds_bos: bool = False  # whether the processor does, whatever it is told
    reply_lead: str = ""  # what the model writes before a reply's first word
    refusals: dict[str, str] = field(default_factory=dict)  # engine -> why it would give wrong answers

    @property
    def sees(self) -> bool:
        return self.images != "never"


@dataclass(frozen=True)
class Stack:
    """A kind of language stack that `fork` can open. Saved configs leave out sizes that equal these defaults."""

    width: int
    depth: int
    # A block's norms, by name: after attention, before the MLP and after the MLP
    norms: tuple[str | None, str, str | None] = (None, "post_attention_layernorm", None)
    layout: Literal["llama", "gpt2", "gpt_neox"] = "llama"  # how a block names and joins its modules
    final_norm: str = "norm"


SANDWICH = ("post_attention_layernorm", "pre_feedforward_layernorm", "post_feedforward_layernorm")
STACKS = {
    **dict.fromkeys(["llama", "mistral", "qwen2", "qwen3", "qwen3_vl_text"], Stack(4096, 32)),
    **dict.fromkeys(["gemma2", "gemma3_text"], Stack(2304, 26, SANDWICH)),
    "qwen2_5_vl_text": Stack(8192, 80),
    "gpt2": Stack(768, 12, layout="gpt2", final_norm="ln_f"),
    "gpt_neox": Stack(6144, 44, layout="gpt_neox", final_norm="final_layer_norm"),
}
