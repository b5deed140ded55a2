"""What differs between families of models. These modules import no torch, so a plan can read them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

IMAGE_SETTINGS = frozenset(
    {"size", "resample", "do_resize", "do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std"}
)


@dataclass(frozen=True)
class Family:
    network_class: str  # transformers' auto classes, by name
    processor_class: str
    stack: str  # where the language stack sits in the network
    images: Literal["never", "optional", "always"]
    settings: frozenset[str]  # what a job's `processor:` may set; transformers ignores any other key in silence
    encode: Callable[[Any, Sequence[Any], str], Any]  # processor, images, text -> the network's inputs
    # config, processor settings -> about how many tokens an image takes, for estimates
    image_tokens: Callable[[dict[str, Any], dict[str, Any]], int] = lambda config, settings: 0


@dataclass(frozen=True)
class Stack:
    """A kind of language stack. Saved configs leave out sizes that equal these defaults."""

    width: int
    depth: int
    # A block's norms, by name: after attention, before the MLP and after the MLP.
    norms: tuple[str | None, str, str | None]


STACKS = {
    "llama": Stack(4096, 32, (None, "post_attention_layernorm", None)),
    "gemma2": Stack(2304, 26, ("post_attention_layernorm", "pre_feedforward_layernorm", "post_feedforward_layernorm")),
}
