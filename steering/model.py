"""A loaded model, and the prompts that it reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from steering import pictures
from steering.checkpoint import Checkpoint
from steering.errors import InputError, SampleError
from steering.families import Family
from steering.targets import Tokens

# Left to choose, transformers resizes with torchvision where it is installed, which gives other pixels.
IMAGE_BACKEND = {"backend": "pil"}


@dataclass(frozen=True)
class Prompt:
    inputs: dict[str, torch.Tensor]  # the network's keyword arguments, for a batch of one
    tokens: Tokens

    def __len__(self) -> int:
        return len(self.tokens.is_image)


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
            processor = transformers.AutoProcessor.from_pretrained(folder, **IMAGE_BACKEND, **settings)
        else:
            processor = transformers.AutoTokenizer.from_pretrained(folder)
        config, ends = transformers.AutoConfig.from_pretrained(folder), None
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

    def template(self, images: int, text: str) -> str:
        if self.family.sees and self.processor.image_token in text:
            raise SampleError(f"the question holds {self.processor.image_token}, the model's own image placeholder")
        return self.family.template(self.processor, images, text)

    def prompt(self, images: Sequence[bytes], text: str, max_new_tokens: int) -> Prompt:
        seen = {"images": [[pictures.decode(image) for image in images]]} if images else {}
        try:
            text = self.template(len(images), text)
            inputs = dict(self.processor(text=text, **seen, add_special_tokens=False, return_tensors="pt"))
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


@dataclass
class Model:
    network: Any
    codec: Codec

    def __post_init__(self) -> None:
        self.network.eval().requires_grad_(False)
        if getattr(self.stack.config, "attn_logit_softcapping", None):
            self.stack.set_attn_implementation(
                "eager"
            )  # Some releases would pick SDPA, which skips the cap in silence.
        # Decoding is greedy, whatever sampling or penalties the checkpoint suggests.
        self.network.generation_config = transformers.GenerationConfig(
            do_sample=False, eos_token_id=self.codec.end_ids, pad_token_id=self.codec.end_ids[0]
        )

    @classmethod
    def load(cls, checkpoint: Checkpoint, dtype: str, device: str, settings: Mapping[str, Any]) -> "Model":
        family, folder = checkpoint.family, checkpoint.fetch()
        auto = transformers.AutoModelForImageTextToText if family.sees else transformers.AutoModelForCausalLM
        network, report = auto.from_pretrained(
            folder, dtype=getattr(torch, dtype), device_map=device, use_safetensors=True, output_loading_info=True
        )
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
