"""A loaded model, and the prompts that it reads."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL.Image import Image

from steering import pictures
from steering.checkpoint import Checkpoint
from steering.errors import InputError, SampleError
from steering.families import Family
from steering.targets import Tokens

# Left to choose, transformers resizes with torchvision where it is installed, which gives other pixels.
IMAGE_BACKEND = {"backend": "pil"}
NO_CODE = {"trust_remote_code": False}  # transformers would ask on the terminal.
SAFE_WEIGHTS = NO_CODE | {"use_safetensors": True}


@dataclass(frozen=True)
class Prompt:
    inputs: dict[str, torch.Tensor]  # the network's keyword arguments, for a batch of one
    tokens: Tokens

    def __len__(self) -> int:
        return len(self.tokens.is_image)

    def followed_by(self, ids: Sequence[int]) -> dict[str, torch.Tensor]:
        """The inputs with a reply appended, which attends only backwards."""
        more = {"input_ids": ids, "attention_mask": [1] * len(ids), "token_type_ids": [1] * len(ids)}
        given = self.inputs.items()
        return {name: torch.cat([x, x.new_tensor([more[name]])], 1) if name in more else x for name, x in given}

    def without_pixels(self) -> "Prompt":
        return Prompt({name: x for name, x in self.inputs.items() if not name.startswith("pixel_")}, self.tokens)


class _Once:
    """Stands in for an image processor that is always given the same images."""

    def __init__(self, image_processor: Any) -> None:
        self.inner, self.output = image_processor, None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        self.output = self.output or self.inner(*arguments, **options)
        return copy(self.output)  # The processor takes entries out of it.


@dataclass
class Codec:
    """Turns images and text into a prompt, and generated tokens back into text."""

    family: Family
    processor: Any
    config: Any
    end_ids: list[int]  # the tokens that end a reply

    @classmethod
    def load(cls, family: Family, folder: Path, settings: Mapping[str, Any]) -> "Codec":
        if family.sees:
            processor = transformers.AutoProcessor.from_pretrained(folder, **IMAGE_BACKEND, **NO_CODE, **settings)
        else:
            processor = transformers.AutoTokenizer.from_pretrained(folder, **NO_CODE)
        config, ends = transformers.AutoConfig.from_pretrained(folder, **NO_CODE), None
        if (folder / "generation_config.json").exists():
            ends = transformers.GenerationConfig.from_pretrained(folder).eos_token_id
        if ends is None:
            ends = getattr(processor, "tokenizer", processor).eos_token_id
        return cls(family, processor, config, np.ravel(ends).tolist())

    @property
    def tokenizer(self) -> Any:
        return getattr(self.processor, "tokenizer", self.processor)

    @cached_property
    def special_ids(self) -> list[int]:
        # `all_special_tokens` lacks most of them.
        return [token_id for token_id, token in self.tokenizer.added_tokens_decoder.items() if token.special]

    def template(self, images: int, text: str, chat: bool = True) -> str:
        if self.family.sees and self.processor.image_token in text:
            raise SampleError(f"the question holds {self.processor.image_token}, the model's own image placeholder")
        return self.family.template(self.processor, images, text) if chat else f"{self.tokenizer.bos_token or ''}{text}"

    def prompt(self, images: Sequence[bytes], text: str, max_new_tokens: int, chat: bool = True) -> Prompt:
        return self.prompter(images, chat)(text, max_new_tokens)

    def prompter(self, images: Sequence[bytes], chat: bool = True) -> Callable[[str, int], Prompt]:
        """Return a maker of prompts about these images, which prepares them only once."""
        if not images:
            return partial(self._prompt, self.processor, [], chat)
        processor = copy(self.processor)
        processor.image_processor = _Once(processor.image_processor)
        return partial(self._prompt, processor, [pictures.decode(image) for image in images], chat)

    def _prompt(self, processor: Any, images: list[Image], chat: bool, text: str, max_new_tokens: int) -> Prompt:
        seen = {"images": [images]} if images else {}
        try:
            text = self.template(len(images), text, chat)
            inputs = dict(processor(text=text, **seen, add_special_tokens=False, return_tensors="pt"))
        except ValueError as error:
            raise SampleError(f"the model's processor refused this sample: {error}") from error
        inputs.pop("labels" if self.family.sees else "token_type_ids", None)  # The network has no use for these.
        ids = inputs["input_ids"][0].numpy()
        is_image = ids == getattr(self.config, "image_token_id", -1)
        if len(ids) + max_new_tokens > (limit := self.config.get_text_config().max_position_embeddings):
            raise SampleError(f"{len(ids)} prompt tokens and {max_new_tokens} new ones exceed the model's {limit}")
        return Prompt(inputs, Tokens(is_image, np.isin(ids, self.special_ids)))

    def text(self, token_ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(token_ids, skip_special_tokens=True)).strip()

    def probabilities(self, logits: torch.Tensor, words: Sequence[str]) -> list[float] | None:
        """The chance that a reply opens with each word's first token: capital or not, and after a space or not."""
        if not words:
            return None
        chances, totals = logits.float().softmax(-1), []
        for word in words:
            forms = [space + form for space in ("", " ") for form in (word.lower(), word.capitalize())]
            firsts = {self.tokenizer.encode(form, add_special_tokens=False)[0] for form in forms}
            totals.append(float(chances[[token for token in firsts if self.text([token])]].sum()))
        return totals


@dataclass
class Model:
    network: Any
    codec: Codec

    def __post_init__(self) -> None:
        self.network.eval().requires_grad_(False)
        torch.backends.cudnn.allow_tf32 = False  # A GPU would round a float32 model's image patches to 10 bits.
        if getattr(self.stack.config, "attn_logit_softcapping", None):
            self.stack.set_attn_implementation("eager")  # Some releases would pick SDPA, which skips the cap.
        # Decoding is greedy, whatever sampling or penalties the checkpoint suggests.
        self.network.generation_config = transformers.GenerationConfig(
            do_sample=False, eos_token_id=self.codec.end_ids, pad_token_id=self.codec.end_ids[0]
        )

    @classmethod
    def load(cls, checkpoint: Checkpoint, dtype: str, device: str, settings: Mapping[str, Any]) -> "Model":
        family, folder = checkpoint.family, checkpoint.fetch()
        auto = transformers.AutoModelForImageTextToText if family.sees else transformers.AutoModelForCausalLM
        try:
            network, report = auto.from_pretrained(
                folder, dtype=getattr(torch, dtype), device_map=device, output_loading_info=True, **SAFE_WEIGHTS
            )
        except torch.OutOfMemoryError as error:
            raise InputError(f"{checkpoint.name} does not fit one GPU in {dtype}; see the engine 'vllm'") from error
        if missing := sorted(report["missing_keys"]):  # transformers would go on with random weights.
            raise InputError(f"{checkpoint.name} lacks {len(missing)} of its weights, such as {missing[0]}")
        return cls(network, Codec.load(family, folder, settings))

    @property
    def stack(self) -> Any:
        """The language stack. Layer L is the output of `stack.layers[L]`."""
        return self.network.get_submodule(self.codec.family.stack)

    def to_device(self, inputs: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        device, dtype = self.network.device, self.network.dtype
        return {name: x.to(device, dtype if x.is_floating_point() else None) for name, x in inputs.items()}
