"""The `opening` metric: the one option that a reply names before it runs on, as a continued text does."""

import re

from steering.metrics import Metric
from steering.metrics.choice import named_in, plain


def read(text: str, choices: tuple[str, ...]) -> int | None:
    opening = re.split(r"[,?\n]", text.strip())[0].replace("_", " ")
    named = named_in(plain(opening), [plain(choice.replace("_", " ")) for choice in choices])
    return named.pop() if len(named) == 1 else None


METRIC = Metric(1, read)
