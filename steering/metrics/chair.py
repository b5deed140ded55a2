"""The `chair` metric of Rohrbach et al. (2018): whether a caption names only objects that are in its image."""

import re
import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from steering.errors import InputError
from steering.identity import key
from steering.metrics import Metric, Rubric

Words = tuple[str, ...]
IRREGULAR = {"men": "man", "women": "woman", "children": "child", "mice": "mouse", "knives": "knife", "geese": "goose"}


def _words(text: str) -> Words:
    """Punctuation counts as a word, so that no name runs across it."""
    return tuple(re.findall(r"\w+|[.,;:!?]", text.casefold()))


def _singulars(word: str) -> list[str]:
    """The word itself, and each word of which it might be the plural."""
    return [word, IRREGULAR.get(word, word), word.removesuffix("s"), word.removesuffix("es"), re.sub("ies$", "y", word)]


@cache
def _built_in() -> dict[Words, str | None]:
    """Return the object that each name stands for. Some phrases only look like names, and stand for none."""
    listed = tomllib.loads(Path(__file__).with_name("objects.toml").read_text())
    objects = listed["objects"].items()
    names: dict[Words, str | None] = {_words(name): thing for thing, others in objects for name in [thing, *others]}
    return names | dict.fromkeys(map(_words, listed["no_objects"]))


class Vocabulary:
    """The objects that captions are searched for: those of COCO, and any others that a split lists."""

    def __init__(self, golds: Sequence[tuple[str, ...]]) -> None:
        listed = sorted({name for of_image in golds for name in of_image})
        if not listed:
            raise InputError("the metric 'chair' needs each image's objects as its answer; see the dataset's 'columns'")
        self.names = dict(_built_in())
        for name in sorted(listed, key=len):
            if not self._look_up(_words(name)):
                self.names[_words(name)] = " ".join(_words(name))
        self.longest = max(map(len, self.names))
        self.key = key("chair", sorted(self.names.items()))

    def _look_up(self, words: Words) -> list[str | None]:
        forms = [(*words[:-1], last) for last in _singulars(words[-1])] if words else []
        return [self.names[form] for form in forms if form in self.names][:1]

    def named_in(self, text: str) -> set[str]:
        """The longest name counts, so a hot dog is no dog."""
        words = _words(text)
        named: set[str | None] = set()
        start = 0
        while start < len(words):
            stop = min(start + self.longest, len(words))
            while stop > start + 1 and not self._look_up(words[start:stop]):
                stop -= 1
            named.update(self._look_up(words[start:stop]))
            start = stop
        return set(filter(None, named))


def _named(text: str, rubric: Rubric) -> set[str]:
    assert isinstance(rubric.corpus, Vocabulary)
    return rubric.corpus.named_in(text)


def _present(rubric: Rubric) -> set[str]:
    return _named(", ".join(rubric.golds), rubric)


def score(caption: str, rubric: Rubric) -> float:
    return float(_named(caption, rubric) <= _present(rubric))


def recall(caption: str, rubric: Rubric) -> float | None:
    present = _present(rubric)
    return len(present & _named(caption, rubric)) / len(present) if present else None


def spell(caption: str, rubric: Rubric) -> str:
    return ", ".join(sorted(_named(caption, rubric)))


METRIC = Metric(1, score=score, recall=recall, spell=spell, fewest_golds=0, survey=Vocabulary)
