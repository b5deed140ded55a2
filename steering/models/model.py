"""A loaded model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
import transformers

from steering.errors import InputError
from steering.models.checkpoint import Checkpoint
from steering.models.preprocessor import Preprocessor, loading


def stack_of(network: Any) -> Any:
    """Return the language stack."""
    decoder = network.get_decoder()
    return getattr(decoder, "model", decoder)


def blocks_name(stack: Any) -> str:
    for name in ("layers", "h"):
        if hasattr(stack, name):
            return name
    raise InputError(f"a {type(stack).__name__} keeps its decoder blocks in neither 'layers' nor 'h'")


def blocks_of(network: Any) -> Any:
    """Layer L is the output of block L."""
    stack = stack_of(network)
    return getattr(stack, blocks_name(stack))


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
    preprocessor: Preprocessor
    cap: float | None = field(default=None, init=False)  # on the logits

    def __post_init__(self) -> None:
        self.network.eval().requires_grad_(False)
        torch.backends.cudnn.allow_tf32 = False  # A GPU would round a float32 model's image patches to 10 bits.
        if getattr(self.stack.config, "attn_logit_softcapping", None):
            self.stack.set_attn_implementation("eager")  # Some releases would pick SDPA, which skips the cap.
        # Some releases leave this out for PaliGemma, so it is done here for all.
        self.cap = getattr(self.stack.config, "final_logit_softcapping", None)
        if self.cap:
            self.stack.config.final_logit_softcapping = None
            self.network.register_forward_hook(partial(_cap_logits, self.cap))
        # Decoding is greedy, whatever sampling or penalties the checkpoint suggests.
        self.network.generation_config = transformers.GenerationConfig(
            do_sample=False, eos_token_id=self.preprocessor.end_ids, pad_token_id=self.preprocessor.end_ids[0]
        )

    @classmethod
    def load(cls, checkpoint: Checkpoint, dtype: str, device: str, settings: Mapping[str, Any]) -> "Model":
        auto = transformers.AutoModelForImageTextToText if checkpoint.family.sees else transformers.AutoModelForCausalLM
        preprocessor = Preprocessor.load(checkpoint, settings)
        with loading(checkpoint):
            network, report = auto.from_pretrained(
                checkpoint.fetch(),
                dtype=dtype,
                device_map=device,
                use_safetensors=True,
                trust_remote_code=checkpoint.trusted,
                use_kernels=False,  # On CUDA it would download and run kernels from other repositories.
                output_loading_info=True,
            )
        missing = sorted(report["missing_keys"])
        if missing:  # transformers would go on with random weights.
            raise InputError(f"{checkpoint.name} lacks {len(missing)} of its weights, such as {missing[0]}")
        return cls(network, preprocessor)

    @property
    def stack(self) -> Any:
        return stack_of(self.network)

    @property
    def blocks(self) -> Any:
        return blocks_of(self.network)

    def to_device(self, inputs: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        device = self.network.device
        dtype = self.network.dtype
        return {name: x.to(device, dtype if x.is_floating_point() else None) for name, x in inputs.items()}
