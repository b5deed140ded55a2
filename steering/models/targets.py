"""Targets: which positions are steered."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steering.errors import SampleError
from steering.registry import TARGETS

Mask = NDArray[np.bool_]
REPLY_TARGETS = ("reply", "all")  # These take in every generated token too.


@dataclass(frozen=True)
class Tokens:
    """What each position of a prompt holds."""

    is_image: Mask
    is_special: Mask

    def select(self, target: str) -> Mask:
        mask: Mask = TARGETS.load(target)(self)
        if not mask.any():
            raise SampleError(f"the target '{target}' selects no token of this prompt")
        return mask


@dataclass(frozen=True)
class SpecialTokens:
    """The tokens of a model that are not plain text."""

    image_id: int | None
    special_ids: list[int]

    @classmethod
    def of(cls, processor: Any, config: Any) -> "SpecialTokens":
        added = getattr(processor, "tokenizer", processor).added_tokens_decoder  # `all_special_tokens` lacks most.
        image_id = getattr(config, "image_token_id", getattr(processor, "image_token_id", None))
        return cls(image_id, [number for number, token in added.items() if token.special])

    def tokens(self, ids: NDArray[np.integer]) -> Tokens:
        return Tokens(ids == self.image_id, np.isin(ids, self.special_ids))


def image(tokens: Tokens) -> Mask:
    return tokens.is_image


def text(tokens: Tokens) -> Mask:
    mask = ~(tokens.is_image | tokens.is_special)
    mask[-1] = False  # The last position writes the first token of the reply.
    return mask


def both(tokens: Tokens) -> Mask:
    return image(tokens) | text(tokens)


def question(tokens: Tokens) -> Mask:
    image_follows = np.logical_or.accumulate(tokens.is_image[::-1])[::-1]
    return text(tokens) & ~image_follows


def last(tokens: Tokens) -> Mask:
    return np.arange(len(tokens.is_image)) == len(tokens.is_image) - 1


def every(tokens: Tokens) -> Mask:
    return np.ones_like(tokens.is_image)
