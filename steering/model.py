"""A loaded model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
import transformers

from steering.checkpoint import Checkpoint
from steering.codec import Codec, loading
from steering.errors import InputError


def stack_of(network: Any) -> Any:
    """The language stack. Layer L is the output of `stack.layers[L]`."""
    stack = network.get_decoder()
    if not hasattr(stack := getattr(stack, "model", stack), "layers"):
        raise InputError(f"cannot find the decoder blocks of a {type(network).__name__}")
    return stack


def states_in(output: Any) -> torch.Tensor:
    """Some kinds of block return more than their hidden states."""
    states: torch.Tensor = output[0] if isinstance(output, tuple) else output
    return states


def capped(logits: torch.Tensor, cap: float | None) -> torch.Tensor:
    return logits if cap is None else torch.tanh(logits / cap) * cap


def _cap_logits(cap: float, network: object, inputs: object, output: Any) -> None:
    output.logits = capped(output.logits, cap)


@dataclass
class Model:
    network: Any
    codec: Codec
    cap: float | None = field(default=None, init=False)  # on the logits

    def __post_init__(self) -> None:
        self.network.eval().requires_grad_(False)
        torch.backends.cudnn.allow_tf32 = False  # A GPU would round a float32 model's image patches to 10 bits.
        if getattr(self.stack.config, "attn_logit_softcapping", None):
            self.stack.set_attn_implementation("eager")  # Some releases would pick SDPA, which skips the cap.
        # Some releases leave this out for PaliGemma, so it is done here for all.
        if cap := getattr(self.stack.config, "final_logit_softcapping", None):
            self.cap, self.stack.config.final_logit_softcapping = cap, None
            self.network.register_forward_hook(partial(_cap_logits, cap))
        # Decoding is greedy, whatever sampling or penalties the checkpoint suggests.
        self.network.generation_config = transformers.GenerationConfig(
            do_sample=False, eos_token_id=self.codec.end_ids, pad_token_id=self.codec.end_ids[0]
        )

    @classmethod
    def load(cls, checkpoint: Checkpoint, dtype: str, device: str, settings: Mapping[str, Any]) -> "Model":
        safely = {"use_safetensors": True, "trust_remote_code": checkpoint.trusted, "output_loading_info": True}
        auto = transformers.AutoModelForImageTextToText if checkpoint.family.sees else transformers.AutoModelForCausalLM
        codec = Codec.load(checkpoint, settings)
        with loading(checkpoint):
            network, report = auto.from_pretrained(checkpoint.fetch(), dtype=dtype, device_map=device, **safely)
        if missing := sorted(report["missing_keys"]):  # transformers would go on with random weights.
            raise InputError(f"{checkpoint.name} lacks {len(missing)} of its weights, such as {missing[0]}")
        return cls(network, codec)

    @property
    def stack(self) -> Any:
        return stack_of(self.network)

    def to_device(self, inputs: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        device, dtype = self.network.device, self.network.dtype
        return {name: x.to(device, dtype if x.is_floating_point() else None) for name, x in inputs.items()}
