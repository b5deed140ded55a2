"""Load a model's processor so that it gives the same pixels everywhere, and prepare each image once."""

import threading
from collections.abc import Callable
from copy import copy, deepcopy
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import transformers

from steering.datasets import pictures

# Left to choose, transformers resizes with torchvision where it is installed, which gives other pixels.
IMAGE_BACKEND = {"backend": "pil"}


class _NoVideo:
    """Stands in for a video processor, whose settings some chat templates read."""

    num_frames = fps = None


class _GivenNoVideo(type):
    def __call__(cls, *parts: Any, **options: Any) -> Any:
        return super().__call__(*parts, **{**options, "video_processor": _NoVideo})


def for_stills(kind: Any) -> Any:
    """A class of processor without its video part, which would need torchvision."""
    parts = [part for part in kind.get_attributes() if part != "video_processor"]
    own = {"get_attributes": classmethod(lambda _: parts), "video_processor": _NoVideo}
    return _GivenNoVideo(kind.__name__, (kind,), own)


def load_processor(folder: Path, config: Any, **options: Any) -> Any:
    kind = transformers.PROCESSOR_MAPPING.get(type(config), None)
    has_video = kind and "video_processor" in kind.get_attributes()
    loader = for_stills(kind) if has_video else transformers.AutoProcessor
    return loader.from_pretrained(folder, **IMAGE_BACKEND, **deepcopy(options))


class LatestImages(threading.local):
    """Prompts about the same images come in a row, so each thread keeps the images that it prepared last."""

    def __init__(self, processor: Any) -> None:
        self.processor = processor
        self.processor_for = lru_cache(maxsize=1)(self._with_images)

    def _with_images(self, files: tuple[bytes, ...]) -> Callable[..., Any]:
        """Return the processor, with these images already given to it."""
        processor = copy(self.processor)
        processor.image_processor = _Once(processor.image_processor)
        return partial(processor, images=[[pictures.decode(file) for file in files]])


class _Once:
    def __init__(self, image_processor: Any) -> None:
        self.inner = image_processor
        self.output = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        self.output = self.output or self.inner(*arguments, **options)
        return copy(self.output)  # The processor takes entries out of it.
