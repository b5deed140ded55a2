"""Questions with a fixed set of answers, on drawn scenes and on photographs, several to an image."""

import json
import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from steering.datasets import Item, Settings, file, scenes
from steering.datasets.samples import Sample, Task

NEW_TOKENS = 6


def sides(count: int, seed: int) -> list[Sample]:
    """Each scene is asked about both of its shapes."""
    of_both_axes = scenes.spatial(Settings(size=2 * count, seed=seed), both_ways=True)
    items = [item for item in of_both_axes if "left" in item.choices]
    return Task("choice", "Answer in one word.", max_new_tokens=NEW_TOKENS).pose(items[:count])


def counts(count: int, seed: int) -> list[Sample]:
    items = []
    for item in scenes.counting(Settings(size=count // 2, seed=seed)):
        items += [item, replace(item, question="How many shapes are there?")]
    return Task("number", "Answer with a number.", max_new_tokens=NEW_TOKENS).pose(items)


def presence(photos: Path, each: int) -> list[Sample]:
    items = []
    for photo, present, absent in _objects(photos):
        for name in [*present[: each // 2], *absent][:each]:
            question = f"Is there a {name} in the image? Answer yes or no."
            gold = "yes" if name in present else "no"
            items.append(replace(photo, question=question, answers=(gold,), choices=("yes", "no")))
    return Task("choice", max_new_tokens=NEW_TOKENS).pose(items)


def lettered(photos: Path, each: int) -> list[Sample]:
    items: list[Item] = []
    for photo, present, absent in _objects(photos):
        for number in range(each if present else 0):
            gold = present[number % len(present)]
            choices = random.Random(len(items)).sample(absent, 3)
            choices.insert(len(items) % 4, gold)
            items.append(replace(photo, question="Which is in the image?", answers=(gold,), choices=tuple(choices)))
    return Task("choice", "Answer with a letter.", list_choices=True, max_new_tokens=NEW_TOKENS).pose(items)


def _objects(photos: Path) -> Iterator[tuple[Item, list[str], list[str]]]:
    """`photos` is a dataset in JSON Lines whose column `objects` lists what each image holds."""
    rows = [json.loads(line) for line in photos.read_text().splitlines()]
    every_object = sorted({name for row in rows for name in row["objects"]})
    for item, row in zip(file.read(Settings(photos)), rows, strict=True):
        absent = [name for name in every_object if name not in row["objects"]]
        random.Random(item.id).shuffle(absent)
        yield item, row["objects"], absent
