"""The `cider` metric: CIDEr-D, a caption's tf-idf likeness to its references, from 0 to 10."""

import re
from collections import Counter
from collections.abc import Sequence
from math import exp, hypot, log
from statistics import fmean

from steering.identity import key
from steering.metrics import Metric, Rubric

ORDERS = (1, 2, 3, 4)
SIGMA = 6.0  # of the penalty on a difference in length
SCALE = 10.0

# Penn Treebank tokens, as the COCO evaluation cuts them. Most punctuation is no token at all.
CLITIC = re.compile(r"(?<=\w)(n't|'(?:s|re|ve|ll|d|m))(?![\w-])|(?<=\bcan)(not)\b")
TOKEN = re.compile(
    r"""  (?<!\S)(?:n't|'(?:s|re|ve|ll|d|m))\b
        | (?:[a-z]\.){2,} | \b(?:mrs?|ms|dr|st|mt|jr|ave|blvd|etc|inc|vs)\.
        | \d*(?:[.,:]\d+)+(?:-\w+)*
        | (?:[odl]'(?=\w\w))?\w+(?:[-/]\w+|[.!?](?=[a-z])\w+)*
        | [^\w\s.,:;?!'"`\u201c\u201d\u2018\u2013\u2014\u2026-]
    """,
    re.VERBOSE,
)

Gram = tuple[str, ...]


def tokens(caption: str) -> list[str]:
    return TOKEN.findall(CLITIC.sub(r" \g<0>", caption.lower().replace("\u2019", "'")))


def _grams(words: list[str], order: int) -> Counter[Gram]:
    return Counter(zip(*(words[start:] for start in range(order)), strict=False))


class Frequencies:
    """In how many of a split's images' references each n-gram occurs."""

    def __init__(self, references: Sequence[tuple[str, ...]]) -> None:
        self.key = key("cider", sorted(references))
        self.images = len(references)
        self.counts: Counter[Gram] = Counter()
        for captions in references:
            self.counts.update({gram for words in map(tokens, captions) for n in ORDERS for gram in _grams(words, n)})

    def weights(self, words: list[str], order: int) -> dict[Gram, float]:
        grams = _grams(words, order).items()
        return {gram: times * log(self.images / max(1, self.counts[gram])) for gram, times in grams}


def _likeness(said: dict[Gram, float], reference: dict[Gram, float]) -> float:
    """A cosine, clipped so that repeating a word gains nothing."""
    overlap = sum(min(said.get(gram, 0), weight) * weight for gram, weight in reference.items())
    return overlap and overlap / hypot(*said.values()) / hypot(*reference.values())


def score(reply: str, rubric: Rubric) -> float:
    corpus = rubric.corpus
    said = tokens(reply)
    assert isinstance(corpus, Frequencies)
    return SCALE * fmean(
        _likeness(corpus.weights(said, order), corpus.weights(reference, order))
        * exp(-((len(said) - len(reference)) ** 2) / (2 * SIGMA**2))
        for reference in map(tokens, rubric.golds)
        for order in ORDERS
    )


METRIC = Metric(2, score=score, best=SCALE, survey=Frequencies)
