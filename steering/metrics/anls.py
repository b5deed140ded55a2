"""The `anls` metric of DocVQA: edit similarity to the nearest gold answer, or 0 if that is under a half."""

from rapidfuzz.distance.Levenshtein import normalized_similarity

from steering.metrics import Metric, Rubric

LEAST = 0.5


def score(reply: str, rubric: Rubric) -> float:
    said, *golds = (" ".join(text.lower().split()) for text in (reply, *rubric.golds))
    nearest = max(normalized_similarity(said, gold) for gold in golds)
    return nearest if nearest >= LEAST else 0.0


METRIC = Metric(2, score=score)
