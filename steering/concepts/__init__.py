"""Concepts and their sentences, with the anchor word that carries the idea. The built-in ones are model-written."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from steering.concepts.pairs import Pairs
from steering.datasets.rows import read_rows
from steering.errors import InputError
from steering.vectors.files import VectorFile

BUILT_IN = {file.stem: file for file in sorted(Path(__file__).parent.glob("*.csv"))}
UNSPACED = "[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]"  # Thai, Lao, Japanese and Chinese have no gaps between words.
DEFINITIONS = {
    "spatial_relationship": "where things are relative to one another: their position, direction or distance",
    "counting": "how many things there are: numbers, counts and quantities",
    "attribute": "a property of a thing, such as its colour, size, texture, age or taste",
    "entity": "a concrete thing or being, such as an object, a person, an animal or a plant",
    "red": "the colour red",
    "blue": "the colour blue",
}


@dataclass(frozen=True)
class Sentence:
    text: str
    anchor: str

    @property
    def spans(self) -> list[tuple[int, int]]:
        """Character offsets of every whole-word occurrence of the anchor, in any letter case."""
        word = re.escape(self.anchor)
        pattern = word if re.search(UNSPACED, self.anchor) else rf"(?<!\w){word}(?!\w)"
        return [match.span() for match in re.finditer(pattern, self.text, re.IGNORECASE)]


@dataclass(frozen=True)
class Concept:
    name: str
    sentences: tuple[Sentence, ...]
    definition: str | None = None  # for an LLM that judges SAE features
    instructions: tuple[str, ...] = ()  # for the prompting baseline
    vector: VectorFile | None = None  # for the method `imported`
    pairs: Pairs | None = None  # in place of sentences

    @property
    def has_examples(self) -> bool:
        """Whether a vector can be read from it."""
        return bool(self.sentences or self.pairs)


@cache
def built_in(name: str) -> Concept:
    instructions = BUILT_IN[name].parent / "instructions" / f"{name}.csv"
    listed = read_instructions(instructions) if instructions.exists() else ()
    return Concept(name, read_concept(BUILT_IN[name]), DEFINITIONS[name], listed)


def read_instructions(path: Path) -> tuple[str, ...]:
    return tuple(dict.fromkeys(row.text("instruction") for row in read_rows(path, ("instruction",))))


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
