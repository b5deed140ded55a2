"""Seeded scenes of drawn shapes, for counting and for spatial relations."""

import random
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count, product
from math import ceil
from typing import Any, NamedTuple

import PIL
from PIL import Image, ImageDraw

from steering.cache import is_remembered, remembered
from steering.datasets import Item, NotFetched, Settings
from steering.datasets.pictures import Picture, encode
from steering.identity import digest

VERSION = 2  # Raise it when a scene changes, to set aside the remembered hashes.
SIDE = 256
COLOURS = {"red": "#d62728", "blue": "#1f5fd0", "green": "#2ca02c", "orange": "#ff8c00", "purple": "#8e44ad"}
SHAPES = {"circle": 48, "square": 4, "triangle": 3}  # corners
MOST_SHAPES = 6
RELATIONS = (
    ("Is the {} to the left or to the right of the {}?", ("left", "right")),
    ("Is the {} above or below the {}?", ("above", "below")),
)
MOST_DRAWN_BY_A_PLAN = 1000


class Scene(NamedTuple):
    question: str
    answer: str
    choices: tuple[str, ...] = ()
    converse: str = ""  # the question with its two shapes swapped, to which the other choice is the answer


Painter = Callable[[ImageDraw.ImageDraw, random.Random], Scene]


def counting(settings: Settings) -> list[Item]:
    return _generate(_counting_scene, settings)


def spatial(settings: Settings, both_ways: bool = False) -> list[Item]:
    return _generate(_spatial_scene, settings, both_ways)


def left_right(settings: Settings) -> list[Item]:
    """Each scene is asked both ways round, so a model that always gives one answer scores exactly half."""
    return _generate(_left_right_scene, settings, both_ways=True)


def _generate(paint: Painter, settings: Settings, both_ways: bool = False) -> list[Item]:
    """Scene i and its split do not depend on the size, so a larger set starts with the smaller one."""
    share = settings.test_share
    rarer_share = min(share, 1 - share) or 1
    size = min(settings.size, ceil((settings.limit or settings.size) / rarer_share))
    subject = ("scenes", VERSION, PIL.__version__, paint.__name__, settings.seed, size)
    if size <= MOST_DRAWN_BY_A_PLAN:
        drawn = _distinct_scenes(paint, settings.seed, size)
    elif settings.fetch or is_remembered(subject):
        drawn = remembered(subject, partial(_distinct_scenes, paint, settings.seed, size))
    else:
        per_scene = 2 if both_ways else 1
        test = per_scene * int(size * share)
        train = per_scene * size - test
        most = settings.limit or train + test
        raise NotFetched({"train": min(train, most), "test": min(test, most)}, nbytes=0)

    items = []
    for number, (image, seed, (question, answer, choices, converse)) in enumerate(drawn, 1):
        picture = Picture(image, partial(_png, paint, seed))
        split = "test" if int(number * share) > int((number - 1) * share) else "train"
        item = Item(str(number), (picture,), question, (answer,), tuple(choices), split, f"scene {number}")
        items.append(item)
        if both_ways:
            other = tuple(choice for choice in choices if choice != answer)
            items.append(replace(item, id=f"{number}b", question=converse, answers=other))
    return items


def _distinct_scenes(paint: Painter, seed: int, size: int) -> list[Any]:
    """Return each scene's image hash, its own seed, and its question."""
    scenes: dict[str, tuple[str, str, Scene]] = {}
    attempts = count()
    while len(scenes) < size:
        own_seed = f"{seed}/{next(attempts)}"
        png, scene = _painted(paint, own_seed)
        image = digest(png)
        scenes.setdefault(image, (image, own_seed, scene))
    return list(scenes.values())


def _painted(paint: Painter, seed: str) -> tuple[bytes, Scene]:
    image = Image.new("RGB", (SIDE, SIDE), "white")
    scene = paint(ImageDraw.Draw(image), random.Random(seed))
    return encode(image), scene


def _png(paint: Painter, seed: str) -> bytes:
    png, _ = _painted(paint, seed)
    return png


def _draw(canvas: ImageDraw.ImageDraw, shape: str, colour: str, x: int, y: int, radius: int) -> None:
    canvas.regular_polygon((x, y, radius), SHAPES[shape], fill=COLOURS[colour])


def _counting_scene(canvas: ImageDraw.ImageDraw, rng: random.Random) -> Scene:
    shape = rng.choice(list(SHAPES))
    number = rng.randint(1, MOST_SHAPES)
    for x, y in rng.sample(list(product(range(32, SIDE, 64), repeat=2)), number):
        _draw(canvas, shape, rng.choice(list(COLOURS)), x + rng.randint(-6, 6), y + rng.randint(-6, 6), 22)
    return Scene(f"How many {shape}s are in the image?", str(number))


def _left_right_scene(canvas: ImageDraw.ImageDraw, rng: random.Random) -> Scene:
    return _spatial_scene(canvas, rng, axes=1)


def _spatial_scene(canvas: ImageDraw.ImageDraw, rng: random.Random, axes: int = 2) -> Scene:
    shapes = rng.sample(list(SHAPES), 2)
    colours = rng.sample(list(COLOURS), 2)
    axis = rng.randrange(axes)
    side = rng.randrange(2)
    line = rng.randint(70, SIDE - 70)
    for shape, colour, place in zip(shapes, colours, (side, 1 - side), strict=True):
        along = (64, 192)[place] + rng.randint(-16, 16)
        across = line + rng.randint(-10, 10)
        x, y = (across, along) if axis else (along, across)
        _draw(canvas, shape, colour, x, y, rng.randint(30, 42))
    question, choices = RELATIONS[axis]
    names = [f"{colour} {shape}" for colour, shape in zip(colours, shapes, strict=True)]
    return Scene(question.format(*names), choices[side], choices, converse=question.format(*reversed(names)))
