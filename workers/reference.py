"""The reference engine: a hook and `generate`, one cell and one sample at a time. Others are tested against it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch

from steering.errors import SampleError
from steering.model import Model
from steering.targets import Tokens
from workers.engine import NOT_FINITE, Engine, Reply, Request, Setup, Steer


@contextmanager
def steered(model: Model, steer: Steer, tokens: Tokens) -> Iterator[None]:
    """Steer the model's next forward pass, which reads the prompt. Generated tokens are left alone."""
    mask = torch.from_numpy(tokens.select(steer.target))[:, None]

    def add(block: torch.nn.Module, inputs: object, hidden: torch.Tensor) -> torch.Tensor:
        hook.remove()
        return torch.where(mask.to(hidden.device), hidden + torch.from_numpy(steer.delta).to(hidden), hidden)

    with model.stack.layers[steer.layer].register_forward_hook(add) as hook:
        yield


class ReferenceEngine(Engine):
    def __init__(self, model: Model) -> None:
        self.model = model

    @classmethod
    def load(cls, setup: Setup) -> "ReferenceEngine":
        return cls(Model.load(setup.checkpoint, setup.dtype, setup.device, setup.processor))

    def answer(self, requests: Sequence[Request]) -> list[list[Reply]]:
        return [[self._reply(request, steer) for steer in request.steers] for request in requests]

    @torch.inference_mode()
    def _reply(self, request: Request, steer: Steer | None) -> Reply:
        model = self.model
        try:
            prompt = model.codec.prompt(request.images, request.text, request.max_new_tokens)
            with steered(model, steer, prompt.tokens) if steer else nullcontext():
                output = model.network.generate(
                    **model.to_device(prompt.inputs),
                    max_new_tokens=request.max_new_tokens,
                    output_logits=True,
                    return_dict_in_generate=True,
                )
        except SampleError as error:
            return Reply(error=str(error))
        logits = torch.cat(output.logits)
        if not logits.amax(-1).isfinite().all():
            return Reply(error=NOT_FINITE)
        best, second = logits[0].topk(2).values.tolist()
        text = model.codec.text(output.sequences[0, len(prompt) :].tolist())
        return Reply(text, margin=None if steer else best - second)
