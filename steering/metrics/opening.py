"""The `opening` metric: the one option that a reply names before it runs on, as a continued text does."""

import re

from steering.metrics import Metric, as_option
from steering.metrics.choice import named_in, plain
from steering.metrics.reply import is_broken


def read(text: str, choices: tuple[str, ...]) -> int | None:
    opening = re.split(r"[,?\n]", text.strip())[0].replace("_", " ")
    options = [choice.replace("_", " ") for choice in choices]
    if opening in options:
        return options.index(opening)
    named = named_in(plain(opening), [plain(option) for option in options])
    return named.pop() if len(named) == 1 and not is_broken(opening) else None


METRIC = Metric(2, read, spell=as_option, has_options=True)
