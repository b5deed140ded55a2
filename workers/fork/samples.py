"""The unsteered work on each sample. It is kept for later visits, and shared by the questions on one image."""

from dataclasses import dataclass, field
from functools import cached_property

from steering.identity import digest, key
from steering.models.model import Model
from steering.models.preprocessor import Prompt
from steering.vectors.methods import Floats
from workers.engine import Request
from workers.fork.blocks import Decoder
from workers.fork.layout import Layout, record, reworded
from workers.fork.memory import Budget, SampleCache
from workers.fork.prefill import Trunk
from workers.generation import NO_TOKEN, Generation

LONGEST_DRAFT = 10  # Few cells repeat a longer reply word for word, and every cell would pay to read it.


@dataclass
class Visit:
    layout: Layout
    images: tuple[str, ...]  # their digests
    baseline: Generation | None = None
    donors: dict[str, Floats] = field(default_factory=dict)  # the last states of other prompts, which are small

    @property
    def nbytes(self) -> int:
        return self.layout.nbytes

    @cached_property
    def opening(self) -> int:
        """A key that is equal for prompts that are the same up to the end of their last image."""
        return key("opening", self.images, self.layout.opening_ids)

    @property
    def draft(self) -> list[int]:
        """The baseline's reply, if steered cells should read it as a guess at their own."""
        if not self.baseline or not self.baseline.has_ended:
            return []
        tokens = self.baseline.tokens
        return tokens if len(tokens) <= LONGEST_DRAFT and NO_TOKEN not in tokens else []


class Samples:
    def __init__(self, model: Model, decoder: Decoder, budget: Budget) -> None:
        self.model = model
        self.decoder = decoder
        self.cache: SampleCache[Visit, Trunk] = SampleCache(budget)
        self.latest_with_images: dict[tuple[str, ...], int] = {}  # request keys
        self.latest_with_opening: dict[int, int] = {}

    def first_visit(self, request: Request, prompt: Prompt) -> Visit:
        images = tuple(map(digest, request.images))
        seen = self.cache.visit(self.latest_with_images.get(images, request.key)) if images else None
        if seen:
            layout = reworded(self.model, seen.layout, prompt, request.max_new_tokens)
        else:
            layout = record(self.model, prompt, request.max_new_tokens)
        self.latest_with_images[images] = request.key
        return self.cache.keep_visit(request.key, Visit(layout, images))

    def trunk(self, key: int, visit: Visit) -> Trunk:
        trunk = self.cache.trunk(key)
        if not trunk:
            alike = self.cache.trunk(self.latest_with_opening.get(visit.opening, key))
            trunk = self.cache.keep_trunk(key, Trunk.grow(self.decoder, visit.layout, alike))
        self.latest_with_opening[visit.opening] = key
        return trunk

    def with_draft(self, key: int, trunk: Trunk, draft: list[int]) -> Trunk:
        """Return a trunk that has read all of the draft but its last token."""
        if len(trunk) >= len(trunk.layout) + len(draft) - 1:
            return trunk
        return self.cache.keep_trunk(key, trunk.with_draft(self.decoder, draft[:-1]))
