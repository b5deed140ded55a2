"""Turn images and text into the prompts that a model reads, and its tokens back into text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import torch
import transformers
from jinja2 import TemplateError
from safetensors import SafetensorError

from steering.datasets import PLACEHOLDER
from steering.errors import InputError, SampleError
from steering.framing import CHAT, Framing
from steering.models.answer_tokens import AnswerTokens
from steering.models.checkpoint import Checkpoint
from steering.models.control_tokens import Escaper
from steering.models.families import Family
from steering.models.processors import LatestImages, load_processor
from steering.models.targets import SpecialTokens, Tokens

PLACE = re.compile(rf"\n?{PLACEHOLDER}\n?")  # Chat templates bring their own line breaks around an image.


@contextmanager
def loading(checkpoint: Checkpoint) -> Iterator[None]:
    """What fails here would fail on every worker."""
    try:
        yield
    except (OSError, ValueError, TypeError, ImportError, SafetensorError) as error:
        raise InputError(f"cannot load {checkpoint.name}: {str(error).strip()}") from error


def _with_reply(inputs: dict[str, torch.Tensor], ids: Sequence[int], reply_type: int) -> dict[str, torch.Tensor]:
    """Append a reply, which attends only backwards."""
    alike = {"attention_mask": 1, "token_type_ids": reply_type, "mm_token_type_ids": 0}
    more = {"input_ids": ids} | {name: [value] * len(ids) for name, value in alike.items()}
    return {name: torch.cat([x, x.new_tensor([more[name]])], 1) if name in more else x for name, x in inputs.items()}


@dataclass(frozen=True)
class Prompt:
    inputs: dict[str, torch.Tensor]  # the network's keyword arguments, for a batch of one
    tokens: Tokens
    reply_type: int

    def __len__(self) -> int:
        return len(self.tokens.is_image)

    def followed_by(self, ids: Sequence[int]) -> dict[str, torch.Tensor]:
        return _with_reply(self.inputs, ids, self.reply_type)

    def without_pixels(self) -> "Prompt":
        return replace(self, inputs={name: x for name, x in self.inputs.items() if not name.startswith("pixel_")})


@dataclass
class Preprocessor:
    """A model's processor or tokenizer, with what is needed to build its prompts and read its replies."""

    family: Family
    processor: Any
    config: Any
    end_ids: list[int]  # the tokens that end a reply
    forces_bos: bool = True

    def __post_init__(self) -> None:
        self.escaper = Escaper(self.tokenizer)  # It changes the tokenizer, so it is made before any thread uses that.
        self.latest_images = LatestImages(self.processor)
        self.answer_tokens = lru_cache(maxsize=1024)(partial(AnswerTokens.of, self.tokenizer))

    @classmethod
    def load(cls, checkpoint: Checkpoint, settings: Mapping[str, Any]) -> "Preprocessor":
        folder = checkpoint.fetch()
        trust = {"trust_remote_code": checkpoint.trusted}
        with loading(checkpoint):
            config = transformers.AutoConfig.from_pretrained(folder, **trust)
            if checkpoint.family.sees:
                processor = load_processor(folder, config, **trust, **settings)
            else:
                processor = transformers.AutoTokenizer.from_pretrained(folder, **trust)
        ends = None
        if (folder / "generation_config.json").exists():
            ends = transformers.GenerationConfig.from_pretrained(folder).eos_token_id
        if ends is None:
            ends = getattr(processor, "tokenizer", processor).eos_token_id
        return cls(checkpoint.family, processor, config, np.ravel(ends).tolist(), checkpoint.bos)

    @property
    def tokenizer(self) -> Any:
        return getattr(self.processor, "tokenizer", self.processor)

    @cached_property
    def special_tokens(self) -> SpecialTokens:
        return SpecialTokens.of(self.processor, self.config)

    @property
    def longest(self) -> float:
        """The most tokens that the model reads."""
        return getattr(self.config.get_text_config(), "max_position_embeddings", np.inf)

    @cached_property
    def bos(self) -> str:
        """What bare text begins with."""
        tokenizer = self.tokenizer
        is_wanted = self.forces_bos or tokenizer.encode("a")[0] == tokenizer.bos_token_id
        return str(tokenizer.bos_token) if tokenizer.bos_token and is_wanted else ""

    @cached_property
    def has_system_role(self) -> bool:
        """Some templates refuse one, and others would drop it or the question."""
        try:
            text = self.family.template(self.processor, ["QUESTION"], "SYSTEM")
        except (TemplateError, ValueError):
            return False
        return "QUESTION" in text and "SYSTEM" in text

    def is_bare(self, framing: Framing) -> bool:
        has_template = self.family.sees or self.tokenizer.chat_template
        return not (framing.chat and has_template)

    def template(self, images: int, text: str, framing: Framing = CHAT) -> str:
        """Return the text that the processor reads. The images go at the text's placeholders, or else before it."""
        has_places = images > 0 and text.count(PLACEHOLDER) == images
        pieces = PLACE.split(text) if has_places else [""] * images + [text]
        pieces = [self.escaper.escape(piece) for piece in pieces]
        system = self.escaper.escape(framing.system)
        if system and (self.is_bare(framing) or not self.has_system_role):
            pieces[0] = f"{system}\n\n{pieces[0]}"
            system = ""
        if self.is_bare(framing):
            return self.bos + "".join(pieces)
        try:
            return self.family.template(self.processor, pieces, system)
        except ValueError as error:
            raise InputError(f"cannot put a question in this model's chat template: {error}") from error

    def prefill_ids(self, framing: Framing) -> list[int]:
        """These are tokenized apart from the prompt, as the model's own words would be."""
        if not framing.prefill:
            return []
        lead = " " if self.is_bare(framing) else self.family.reply_lead
        return list(self.tokenizer.encode(self.escaper.escape(lead + framing.prefill), add_special_tokens=False))

    def lacks_bos(self, templated: str) -> bool:
        """Some templates for images, such as LLaVA's, leave it to the tokenizer."""
        bos = self.tokenizer.bos_token
        return bool(bos and self.family.sees and not self.family.adds_bos and not templated.startswith(bos))

    def prompt(self, images: Sequence[bytes], text: str, max_new_tokens: int, framing: Framing = CHAT) -> Prompt:
        processor = self.latest_images.processor_for(tuple(images)) if images else self.processor
        try:
            text = self.template(len(images), text, framing)
            inputs = dict(processor(text=text, add_special_tokens=self.lacks_bos(text), return_tensors="pt"))
        except ValueError as error:
            raise SampleError(f"the model's processor refused this sample: {error}") from error
        if images and self.family.has_one_image_size:
            self._check_image_size(inputs["pixel_values"])
        inputs.pop("labels" if self.family.sees else "token_type_ids", None)  # The network has no use for these.
        inputs = _with_reply(inputs, self.prefill_ids(framing), self.family.reply_type)
        ids = inputs["input_ids"][0].numpy()
        limit = self.longest
        if len(ids) + max_new_tokens > limit:
            raise SampleError(f"{len(ids)} prompt tokens and {max_new_tokens} new ones exceed the model's {limit}")
        return Prompt(inputs, self.special_tokens.tokens(ids), self.family.reply_type)

    def _check_image_size(self, pixels: torch.Tensor) -> None:
        side = self.config.vision_config.image_size
        height, width = pixels.shape[-2:]
        if (height, width) != (side, side):
            raise SampleError(f"the model takes {side} x {side} pixels, but its 'processor' gives {width} x {height}")

    def text(self, token_ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(token_ids, skip_special_tokens=True)).strip()

    def probabilities(self, logits: torch.Tensor, words: Sequence[str]) -> list[float] | None:
        """The chance that a reply opens with each word's first token: capital or not, and after a space or not."""
        if not words:
            return None
        chances = logits.float().softmax(-1)
        totals = []
        for word in words:
            forms = [space + form for space in ("", " ") for form in (word.lower(), word.capitalize())]
            firsts = {self.tokenizer.encode(form, add_special_tokens=False)[0] for form in forms}
            totals.append(float(chances[[token for token in firsts if self.text([token])]].sum()))
        return totals
