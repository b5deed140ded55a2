"""Seeded scenes of drawn shapes, for counting and for spatial relations."""

import random
from collections.abc import Callable
from itertools import count, product

from PIL import Image, ImageDraw

from steering.datasets import Item, Settings
from steering.pictures import Picture, encode

SIDE = 256
COLOURS = {"red": "#d62728", "blue": "#1f5fd0", "green": "#2ca02c", "orange": "#ff8c00", "purple": "#8e44ad"}
SHAPES = {"circle": 48, "square": 4, "triangle": 3}  # corners
MOST_SHAPES = 6
RELATIONS = (
    ("Is the {} to the left or to the right of the {}?", ("left", "right")),
    ("Is the {} above or below the {}?", ("above", "below")),
)

Scene = tuple[str, tuple[str], tuple[str, ...]]  # question, answer, choices


def counting(settings: Settings) -> list[Item]:
    return _generate(_counting_scene, settings)


def spatial(settings: Settings) -> list[Item]:
    return _generate(_spatial_scene, settings)


def _generate(paint: Callable[[ImageDraw.ImageDraw, random.Random], Scene], settings: Settings) -> list[Item]:
    """Scene i depends on the seed and i alone, so a larger set starts with the smaller one. Every fourth is test."""
    items: dict[Picture, Item] = {}
    attempts = count()
    while (number := len(items) + 1) <= settings.size:
        image = Image.new("RGB", (SIDE, SIDE), "white")
        scene = paint(ImageDraw.Draw(image), random.Random(f"{settings.seed}/{next(attempts)}"))
        picture, split = Picture.of(encode(image)), "train" if number % 4 else "test"
        items.setdefault(picture, Item(str(number), (picture,), *scene, split, f"scene {number}"))
    return list(items.values())


def _draw(canvas: ImageDraw.ImageDraw, shape: str, colour: str, x: int, y: int, radius: int) -> None:
    canvas.regular_polygon((x, y, radius), SHAPES[shape], fill=COLOURS[colour])


def _counting_scene(canvas: ImageDraw.ImageDraw, rng: random.Random) -> Scene:
    shape, number = rng.choice(list(SHAPES)), rng.randint(1, MOST_SHAPES)
    for x, y in rng.sample(list(product(range(32, SIDE, 64), repeat=2)), number):
        _draw(canvas, shape, rng.choice(list(COLOURS)), x + rng.randint(-6, 6), y + rng.randint(-6, 6), 22)
    return f"How many {shape}s are in the image?", (str(number),), ()


def _spatial_scene(canvas: ImageDraw.ImageDraw, rng: random.Random) -> Scene:
    shapes, colours = rng.sample(list(SHAPES), 2), rng.sample(list(COLOURS), 2)
    axis, side, line = rng.randrange(2), rng.randrange(2), rng.randint(70, SIDE - 70)
    for shape, colour, place in zip(shapes, colours, (side, 1 - side), strict=True):
        along, across = (64, 192)[place] + rng.randint(-16, 16), line + rng.randint(-10, 10)
        x, y = (across, along) if axis else (along, across)
        _draw(canvas, shape, colour, x, y, rng.randint(30, 42))
    question, choices = RELATIONS[axis]
    return question.format(*map("{} {}".format, colours, shapes)), (choices[side],), choices
