"""The `exact` metric: the same text, but for letter case, outer spaces and final punctuation. 3.0 is 3."""

import re

from steering.metrics import Metric


def read(text: str, choices: tuple[str, ...] = ()) -> str | None:
    return re.sub(r"^(-?\d+)\.00?$", r"\1", text.strip().casefold().rstrip(".,;:!?\u2026\u3002 \t\n")) or None


METRIC = Metric(2, read)
