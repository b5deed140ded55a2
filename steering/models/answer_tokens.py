"""The tokens with which a reply begins to give each of a question's fixed answers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steering.metrics.answers import Answer


@dataclass(frozen=True)
class AnswerTokens:
    names: dict[int, str]  # of the answer that each token begins

    @classmethod
    def of(cls, tokenizer: Any, answers: Sequence[Answer]) -> "AnswerTokens":
        """There are none unless every answer has a token of its own.

        A token that is a whole spelling, as "C" is of the third option, is not also taken as the start of "Cake".
        """
        spelled = [(answer.name, tokens) for answer in answers for tokens in _spellings(tokenizer, answer)]
        whole = {tokens[0] for _, tokens in spelled if len(tokens) == 1}
        begun = defaultdict(set)
        for name, tokens in spelled:
            if len(tokens) == 1 or tokens[0] not in whole:
                begun[tokens[0]].add(name)
        names = {token: name for token, (name, *others) in begun.items() if not others}
        return cls(names if set(names.values()) == {answer.name for answer in answers} else {})

    def by_answer(self, logprobs: NDArray[np.floating]) -> dict[str, float]:
        """Add up the probabilities of each answer's tokens. `logprobs` is in the order of `names`."""
        totals: dict[str, float] = {}
        for name, logprob in zip(self.names.values(), logprobs.tolist(), strict=True):
            totals[name] = float(np.logaddexp(totals.get(name, -np.inf), logprob))
        return totals


def _spellings(tokenizer: Any, answer: Answer) -> list[list[int]]:
    """Tokenize each spelling, after a space and not. Leave out any whose first token is blank."""
    forms = [space + spelling for spelling in answer.spellings for space in ("", " ")]
    spellings = [tokenizer.encode(form, add_special_tokens=False) for form in forms]
    return [tokens for tokens in spellings if tokenizer.decode(tokens[:1], skip_special_tokens=True).strip()]
