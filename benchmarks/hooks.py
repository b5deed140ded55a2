"""A peer: transformers' `generate` on batches of cells, with hooks, and the vision tower run once for each sample."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor

from steering.models.model import Model
from steering.models.preprocessor import Prompt
from workers.edits import Steer
from workers.engine import Reply, Request
from workers.fork.layout import record


class BatchedHooks:
    def __init__(self, model: Model, batch_size: int) -> None:
        self.model = model
        self.batch_size = batch_size

    @torch.inference_mode()
    def answer(self, requests: Sequence[Request]) -> list[list[Reply]]:
        answers = []
        for request in requests:
            prompt = self.model.preprocessor.prompt(request.images, request.text, request.max_new_tokens)
            embeddings = record(self.model, prompt, 0).embeddings[None]
            # Cells of like strength say about as much, so few batches wait for a rambler.
            steers = sorted((e for e in request.edits if isinstance(e, Steer)), key=lambda steer: steer.alpha)
            replies: list[Reply] = []
            for start in range(0, len(steers), self.batch_size):
                batch = steers[start : start + self.batch_size]
                replies += self._generate(prompt, embeddings, batch, request.max_new_tokens)
            by_steer = dict(zip(steers, replies, strict=True))
            answers.append([by_steer[steer] for steer in request.edits if isinstance(steer, Steer)])
        return answers

    def _generate(self, prompt: Prompt, embeddings: Tensor, steers: Sequence[Steer], limit: int) -> list[Reply]:
        model = self.model
        inputs = {name: x for name, x in model.to_device(prompt.inputs).items() if not name.startswith("pixel")}
        batch = {name: x.expand(len(steers), -1) for name, x in inputs.items()}
        masks = torch.from_numpy(np.stack([prompt.tokens.select(steer.target) for steer in steers])).to(embeddings)
        deltas = torch.from_numpy(np.stack([steer.delta_at(steer.layer) for steer in steers])).to(embeddings)

        def show_image(block: object, inputs: tuple[Tensor]) -> Tensor:
            return embeddings.expand_as(inputs[0]) if inputs[0].shape[1] > 1 else inputs[0]

        with ExitStack() as hooks:
            hooks.enter_context(model.stack.layers[0].register_forward_pre_hook(show_image))
            for layer in {steer.layer for steer in steers}:
                rows = [row for row, steer in enumerate(steers) if steer.layer == layer]

                def add(block: object, inputs: object, hidden: Tensor, rows: list[int] = rows) -> None:
                    if hidden.shape[1] > 1:
                        hidden[rows] += masks[rows, :, None] * deltas[rows, None]

                hooks.enter_context(model.stack.layers[layer].register_forward_hook(add))
            sequences = model.network.generate(**batch, max_new_tokens=limit)
        return [Reply(model.preprocessor.text(tokens)) for tokens in sequences[:, len(prompt) :].tolist()]
