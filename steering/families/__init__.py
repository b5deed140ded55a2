"""What differs between families of models. These modules import no torch, so a plan can read them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

IMAGE_SETTINGS: dict[str, Any] = {
    "size": dict[Literal["longest_edge", "height", "width"], int],
    "resample": int,
    "rescale_factor": float,
    **dict.fromkeys(["do_resize", "do_rescale", "do_normalize"], bool),
    **dict.fromkeys(["image_mean", "image_std"], list[float]),
}


@dataclass(frozen=True)
class Family:
    stack: str  # where the language stack sits in the network
    images: Literal["never", "optional", "always"]
    template: Callable[[Any, int, str], str]  # processor, number of images, text -> the text that the processor reads
    # What `processor:` may set, with types. transformers would ignore other keys in silence.
    settings: dict[str, Any] = field(default_factory=dict)
    # config, processor settings -> about how many tokens an image takes, for estimates
    image_tokens: Callable[[dict[str, Any], dict[str, Any]], int] = lambda config, settings: 0
    reply_lead: str = ""  # what the model writes before a reply's first word
    refusals: dict[str, str] = field(default_factory=dict)  # engine -> why it would give wrong answers

    @property
    def sees(self) -> bool:
        return self.images != "never"


@dataclass(frozen=True)
class Stack:
    """A kind of language stack. Saved configs leave out sizes that equal these defaults."""

    width: int
    depth: int
    # A block's norms, by name: after attention, before the MLP and after the MLP. None if `fork` cannot open it.
    norms: tuple[str | None, str, str | None] | None


STACKS = {
    "llama": Stack(4096, 32, (None, "post_attention_layernorm", None)),
    "gemma2": Stack(2304, 26, ("post_attention_layernorm", "pre_feedforward_layernorm", "post_feedforward_layernorm")),
    "qwen3": Stack(4096, 32, None),
}
