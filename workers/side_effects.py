"""How far an edit moves a model's predictions on prompts that have nothing to do with it."""

from collections.abc import Sequence

import torch

from steering.datasets import neutral
from steering.framing import Framing
from steering.identity import key
from steering.models.preprocessor import Preprocessor
from workers.edits import Edit
from workers.engine import Engine, Request


@torch.inference_mode()
def divergences(engine: Engine, preprocessor: Preprocessor, edits: Sequence[Edit]) -> list[float]:
    """Return each edit's KL divergence from the unsteered model, in nats, for each token of the neutral replies."""
    totals = torch.zeros(len(edits), dtype=torch.float64)
    tokens = 0
    for number, exchange in enumerate(neutral.with_images() if preprocessor.family.sees else neutral.TEXTS):
        reply = preprocessor.prefill_ids(Framing(prefill=exchange.reply))
        request = Request(key("neutral", number), exchange.images, exchange.question, len(reply), [None, *edits])
        logprobs = (logits.float().log_softmax(-1) for logits in engine.reply_logits(request, reply))
        unsteered = next(logprobs)
        for place, steered in enumerate(logprobs):
            totals[place] += float((unsteered.exp() * (unsteered - steered)).sum())
        tokens += len(reply)
    # An edit that makes the model overflow has no finite divergence.
    return (totals / tokens).nan_to_num(nan=torch.inf, posinf=torch.inf).clamp_min(0).tolist()
