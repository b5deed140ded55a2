"""The reference engine: a hook and `generate`, one cell and one sample at a time. Others are tested against it."""

from collections.abc import Sequence

import torch

from steering.errors import SampleError
from steering.model import Model
from workers.edits import Edit
from workers.engine import NOT_FINITE, Engine, Reply, Request, Setup
from workers.hooks import edited


class ReferenceEngine(Engine):
    def __init__(self, model: Model) -> None:
        self.model = model

    @classmethod
    def load(cls, setup: Setup) -> "ReferenceEngine":
        return cls(Model.load(setup.checkpoint, setup.dtype, setup.device, setup.processor))

    def answer(self, requests: Sequence[Request]) -> list[list[Reply]]:
        return [[self._reply(request, edit) for edit in request.edits] for request in requests]

    @torch.inference_mode()
    def _reply(self, request: Request, edit: Edit | None) -> Reply:
        model = self.model
        try:
            prompt = model.codec.prompt(request.images, request.text_for(edit), request.max_new_tokens)
            with edited(model, edit, prompt.tokens):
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
        return Reply(text, None, None if edit else best - second, model.codec.probabilities(logits[0], request.watched))
