"""The `vqa` metric: agreement with ten people's answers, as the VQA challenge defines it."""

import re
from statistics import fmean

from steering.metrics import Metric, Rubric, whole
from steering.metrics.number import SMALL
from steering.metrics.reply import is_broken

ENOUGH_VOTES = 3
MARKS = ';/[]"{}()=+\\_-><@`,?!'
ARTICLES = {"a", "an", "the"}
DIGITS = {"none": "0"} | {word: str(number) for number, word in enumerate(SMALL[:11])}
# A contraction also counts with one apostrophe left out. Those that would become another word are not here.
CONTRACTED = {
    "n't": "ai are ca could did does do had has have is might must need ought sha should was were wo would",
    "n't've": "could had might should would",
    "'ve": "could might must not should they we what where who would you",
    "'d": "he how it someone something there they where who you",
    "'d've": "he it she somebody someone something there they we who you",
    "'ll": "how it somebody someone something they what who why you",
    "'s": "he how somebody someone that there what when where who why",
    "'re": "there they what why you",
}
WHOLE = [stem + ending for ending, stems in CONTRACTED.items() for stem in stems.split()]
RESTORED = {
    word[:at] + word[at + 1 :]: word
    for word in [*WHOLE, "ma'am", "o'clock", "'twas", "y'all"]
    for at in range(len(word))
    if word[at] == "'"
}


def normalised(text: str) -> str:
    text = " ".join(text.split())
    has_thousands = re.search(r"\d,\d", text)
    # A mark that stands beside a space is dropped. Inside a word it parts the word.
    marks = {ord(m): "" if has_thousands or f"{m} " in text or f" {m}" in text else " " for m in MARKS}
    words = re.sub(r"\.(?!\d)", "", text.translate(marks)).lower().split()
    return " ".join(RESTORED.get(word) or DIGITS.get(word, word) for word in words if word not in ARTICLES)


def score(reply: str, rubric: Rubric) -> float:
    """Average over leaving each person out, so that 1, 2, 3 and 4 votes of ten give 0.3, 0.6, 0.9 and 1."""
    said = normalised(reply)
    votes = [normalised(gold) == said for gold in rubric.golds]
    return fmean(min(1, (sum(votes) - vote) / ENOUGH_VOTES) for vote in votes)


def read(text: str, choices: tuple[str, ...]) -> str | None:
    """Normalising would drop a run of articles or marks, and so make a broken reply look like an answer."""
    is_padded = is_broken(text) and not is_broken(normalised(text))
    return None if is_padded else whole(text, choices)


METRIC = Metric(2, read, read_gold=whole, read_strictly=whole, score=score, fewest_golds=ENOUGH_VOTES + 1)
