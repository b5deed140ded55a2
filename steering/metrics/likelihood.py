"""The `likelihood` metric: the right option's share of the probability that the model gives to all the options."""

from collections.abc import Mapping

import numpy as np

from steering.metrics import UNPARSED, Grade, Metric, Rubric, choice


def assess(rubric: Rubric, logprobs: Mapping[str, float]) -> Grade:
    """`logprobs` are those of the options, at the reply's first token."""
    assert isinstance(rubric.expected, int)
    total = np.logaddexp.reduce(list(logprobs.values()))
    if not np.isfinite(total):
        return UNPARSED
    share = np.exp(logprobs[rubric.choices[rubric.expected]] - total)
    return Grade("ok", float(share), max(logprobs, key=logprobs.__getitem__))


METRIC = Metric(1, choice.read, has_options=True, reads_logprobs=True)
