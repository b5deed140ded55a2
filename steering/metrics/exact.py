"""The `exact` metric: the same text, but for letter case, outer spaces and final punctuation."""

from steering.metrics import Metric


def read(text: str, choices: tuple[str, ...] = ()) -> str | None:
    return text.strip().casefold().rstrip(".,;:!?\u2026\u3002 \t\n") or None


METRIC = Metric(1, read)
