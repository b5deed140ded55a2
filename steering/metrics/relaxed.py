"""The `relaxed` metric of ChartQA: a number within 5%, or else the same text in any letter case."""

from steering.metrics import Metric, Rubric

TOLERANCE = 0.05


def _value(text: str) -> float | None:
    try:
        return float(text.rstrip("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None


def _matches(reply: str, gold: str) -> bool:
    said = _value(reply)
    true = _value(gold)
    if said is not None and true:
        return abs(said - true) / abs(true) <= TOLERANCE
    return reply.lower() == gold.lower()


def score(reply: str, rubric: Rubric) -> float:
    return float(any(_matches(reply, gold) for gold in rubric.golds))


METRIC = Metric(2, score=score, is_numeric=True)
