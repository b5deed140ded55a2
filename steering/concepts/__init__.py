"""Concepts: sentences, each with the anchor word that carries the idea. The built-in ones are model-written."""

import re
from dataclasses import dataclass
from pathlib import Path

from steering.errors import InputError
from steering.rows import read_rows

BUILT_IN = {file.stem: file for file in sorted(Path(__file__).parent.glob("*.csv"))}


@dataclass(frozen=True)
class Sentence:
    text: str
    anchor: str

    @property
    def spans(self) -> list[tuple[int, int]]:
        """Character offsets of every whole-word occurrence of the anchor, in any letter case."""
        return [m.span() for m in re.finditer(rf"(?<!\w){re.escape(self.anchor)}(?!\w)", self.text, re.IGNORECASE)]


def read_concept(path: Path) -> tuple[Sentence, ...]:
    sentences = []
    for row in read_rows(path, ("sentence", "anchor")):
        sentence = Sentence(row.text("sentence"), row.text("anchor"))
        if not sentence.spans:
            raise row.error(f"the anchor '{sentence.anchor}' is not a whole word of '{sentence.text}'")
        sentences.append(sentence)
    if all(sentence.text.lower() == sentence.anchor.lower() for sentence in sentences):
        raise InputError(f"{path}: the sentences need words besides their anchors, to serve as the control")
    return tuple(sentences)
