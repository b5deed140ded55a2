"""The `exact` metric: the same text, but for letter case, outer spaces and final punctuation. 3.0 is 3."""

import re

from steering.metrics import Metric

FINAL_MARKS = ".,;:!?\u2026\u3002 \t\n"


def normalised(text: str) -> str:
    bare = text.strip().casefold().rstrip(FINAL_MARKS)
    return re.sub(r"^(-?\d+)\.00?$", r"\1", bare)


def read(text: str, choices: tuple[str, ...] = ()) -> str | None:
    return normalised(text) or None


METRIC = Metric(3, read)
