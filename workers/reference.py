"""The reference engine: a hook and `generate`, one cell and one sample at a time. Others are tested against it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial

import torch

from steering.errors import SampleError
from steering.models.model import Model, states_in
from steering.vectors.methods import Floats
from workers.edits import Borrow, Edit
from workers.engine import Engine, Reply, Request, Setup
from workers.generation import NO_TOKEN, Generation
from workers.hooks import edited


class ReferenceEngine(Engine):
    def __init__(self, model: Model) -> None:
        self.model = model

    @classmethod
    def load(cls, setup: Setup) -> "ReferenceEngine":
        return cls(setup.load_model())

    @torch.inference_mode()
    def answer(self, requests: Sequence[Request]) -> list[list[Reply]]:
        replies = []
        for request in requests:
            last_states = cache(partial(self._last_states, request))
            replies.append([self._reply(request, edit, last_states) for edit in request.edits])
        return replies

    def reply_logits(self, request: Request, reply: Sequence[int]) -> Iterator[torch.Tensor]:
        model = self.model
        prompt = request.prompt(model.preprocessor)
        inputs = model.to_device(prompt.followed_by(reply[:-1]))
        for edit in request.edits:
            with edited(model, edit, prompt.tokens):
                logits = model.network(**inputs, use_cache=False).logits
            yield logits[0, len(prompt) - 1 :]

    def _last_states(self, request: Request, text: str) -> Floats:
        model = self.model
        states = []
        prompt = request.prompt(model.preprocessor, text)
        with ExitStack() as hooks:
            for block in model.blocks:
                hook = block.register_forward_hook(lambda _, __, out: states.append(states_in(out)[0, -1].clone()))
                hooks.enter_context(hook)
            model.network.base_model(**model.to_device(prompt.inputs), use_cache=False)
        return torch.stack(states).float().cpu().numpy()

    def _reply(self, request: Request, edit: Edit | None, last_states: Callable[[str], Floats]) -> Reply:
        model = self.model
        try:
            edit = edit.steer(last_states) if isinstance(edit, Borrow) else edit
            prompt = request.prompt(model.preprocessor, request.text_for(edit))
            with edited(model, edit, prompt.tokens):
                output = model.network.generate(
                    **model.to_device(prompt.inputs),
                    max_new_tokens=request.max_new_tokens,
                    output_logits=True,
                    return_dict_in_generate=True,
                )
        except SampleError as error:
            return Reply(error=str(error))
        generation = Generation(model.preprocessor, request)
        logits = torch.cat(output.logits)
        for token, of_token in zip(output.sequences[0, len(prompt) :].tolist(), logits, strict=True):
            generation.append(token if of_token.amax().isfinite() else NO_TOKEN, of_token)
        return generation.reply()
