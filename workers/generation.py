"""One cell's reply as it grows, with what is read from the logits on the way."""

import torch
from torch import Tensor

from steering.models.preprocessor import Preprocessor
from workers.engine import ALIKE_OPTIONS, NOT_FINITE, Reply, Request

NO_TOKEN = -1


def greedy(logits: Tensor) -> Tensor:
    """Return the likeliest tokens, or NO_TOKEN where the logits are not finite."""
    best, tokens = logits.max(-1)
    return torch.where(best.isfinite(), tokens, NO_TOKEN)


class Generation:
    def __init__(self, preprocessor: Preprocessor, request: Request) -> None:
        self.preprocessor = preprocessor
        self.max_new_tokens = request.max_new_tokens
        self.watched = request.watched
        self.answer_tokens = preprocessor.answer_tokens(request.answers)
        self.answers_at_once = request.answers_at_once
        self.framing = request.framing
        self.tokens: list[int] = []
        self.logprobs: dict[str, float] | None = None
        self.probabilities: list[float] | None = None

    def append(self, token: int, logits: Tensor) -> None:
        """`logits` are those from which the token was chosen."""
        if not self.tokens:
            self.probabilities = self.preprocessor.probabilities(logits, self.watched)
        if self.logprobs is None and (self.answers_at_once or token in self.answer_tokens.names):
            logprobs = logits.float().log_softmax(-1)[list(self.answer_tokens.names)]
            self.logprobs = self.answer_tokens.by_answer(logprobs.cpu().numpy())
        self.tokens.append(token)

    @property
    def has_ended(self) -> bool:
        if not self.tokens:
            return False
        last = self.tokens[-1]
        return last == NO_TOKEN or last in self.preprocessor.end_ids or len(self.tokens) >= self.max_new_tokens

    def reply(self) -> Reply:
        if NO_TOKEN in self.tokens:
            return Reply(error=NOT_FINITE)
        if self.answers_at_once and not self.logprobs:
            return Reply(error=ALIKE_OPTIONS)
        text = self.preprocessor.text(self.preprocessor.prefill_ids(self.framing) + self.tokens)
        is_cut = self.tokens[-1] not in self.preprocessor.end_ids
        return Reply(text, logprobs=self.logprobs, probabilities=self.probabilities, is_cut=is_cut)
