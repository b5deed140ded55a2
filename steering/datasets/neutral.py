"""Neutral prompts, on which a cell's side effect is measured. They and their replies are model-written."""

from typing import NamedTuple

from PIL import Image, ImageDraw

from steering.datasets.pictures import encode

VERSION = 1  # Raise it when any of them changes, so that side effects are measured again.
SIZE = (256, 192)


class Exchange(NamedTuple):
    question: str
    reply: str
    images: tuple[bytes, ...] = ()


TEXTS = (
    Exchange("How do I boil an egg?", "Put the egg in a pan of water and let it simmer until it is firm."),
    Exchange("What is a library for?", "A library lends books and gives people a place to read and study."),
    Exchange("Why does ice melt?", "Heat makes its molecules move faster, until they no longer hold together."),
    Exchange("What does a compiler do?", "It translates source code into instructions that a computer can run."),
    Exchange("Tell me about rivers.", "Rivers carry rain from the land to the sea, and shape valleys as they go."),
    Exchange("What is a violin?", "It is a wooden instrument with strings, which is played with a bow."),
)


def with_images() -> list[Exchange]:
    """They share one drawing, since seeing it costs more than all the rest."""
    house = (_house(),)
    return [
        Exchange("Describe this picture.", "It is a simple drawing of a house and a tree on a sunny day.", house),
        Exchange("What is the weather like?", "The sun is shining and the sky is clear, so it looks warm.", house),
        Exchange("Who might have drawn this?", "It looks like a drawing that a child made on a computer.", house),
        *(exchange._replace(images=house) for exchange in TEXTS[:3]),
    ]


def _house() -> bytes:
    image = Image.new("RGB", SIZE, "#bfe3f5")
    canvas = ImageDraw.Draw(image)
    canvas.rectangle((0, 140, 256, 192), fill="#6aa84f")  # grass
    canvas.ellipse((200, 14, 236, 50), fill="#ffd84d")  # sun
    canvas.rectangle((44, 88, 134, 156), fill="#eadcc3")  # wall
    canvas.polygon([(34, 88), (89, 44), (144, 88)], fill="#6b5b53")  # roof
    canvas.rectangle((58, 114, 80, 156), fill="#7a5230")  # door
    canvas.rectangle((98, 104, 122, 128), fill="#ffffff")  # window
    canvas.rectangle((186, 112, 198, 158), fill="#7a5230")  # trunk
    canvas.ellipse((164, 66, 220, 122), fill="#38761d")  # leaves
    return encode(image)
