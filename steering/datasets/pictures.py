"""Images, known by the hash of their bytes and decoded as a viewer would show them."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

from steering.errors import InputError, SampleError
from steering.identity import digest

THUMBNAIL_SIZE = (160, 160)
MOST_PIXELS = 100_000_000
Image.MAX_IMAGE_PIXELS = MOST_PIXELS // 2  # Pillow warns above this, and refuses twice as many.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # Editors keep megabytes of history there.
WIDE_MODES = ("I", "F")  # Pillow's names for 32-bit integers and floats
UNREADABLE = (OSError, SyntaxError, ValueError)


@dataclass(frozen=True)
class Picture:
    digest: str
    source: Path | bytes | Callable[[], bytes] = field(compare=False, repr=False)
    is_wide: bool = field(default=False, compare=False)  # whether its mode is one of WIDE_MODES

    @classmethod
    def of(cls, data: bytes) -> "Picture":
        return cls(digest(data), data)

    @classmethod
    def checked(cls, source: Path | bytes) -> "Picture":
        """Refuse a user's image that is too large, or whose white is unknown. A corrupt one fails later, by itself."""
        name = source.name if isinstance(source, Path) else "the image"
        try:
            data = source.read_bytes() if isinstance(source, Path) else source
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
        is_wide = False
        try:
            image = Image.open(io.BytesIO(data))  # This reads only the header.
            is_wide = image.mode in WIDE_MODES
            if is_wide:
                _white(image)
        except Image.DecompressionBombError as error:
            raise InputError(f"{name} has over {MOST_PIXELS // 10**6} million pixels") from error
        except SampleError as error:
            raise InputError(f"{name}: {error}") from error
        except UNREADABLE:
            pass
        return cls(digest(data), source, is_wide)

    @property
    def file_name(self) -> str | None:
        return self.source.name if isinstance(self.source, Path) else None

    @property
    def key(self) -> str:
        """What stands for it in an input key. Warehouses may hold answers to a wide image whose values were clipped."""
        return f"{self.digest} scaled" if self.is_wide else self.digest

    def read(self) -> bytes:
        if isinstance(self.source, bytes):
            return self.source
        if not isinstance(self.source, Path):
            return self.source()
        try:
            data = self.source.read_bytes()
        except OSError as error:
            raise SampleError(f"cannot read {self.source.name}: {error.strerror}") from error
        if digest(data) != self.digest:
            raise SampleError(f"{self.source.name} changed while the job ran")
        return data

    def thumbnail(self) -> bytes:
        image = decode(self.read())
        image.thumbnail(THUMBNAIL_SIZE)
        return encode(image, "JPEG")


def _white(image: Image.Image) -> float:
    """Return the value that stands for white in a wide image, if its format or its values settle that."""
    if image.format == "PPM" and image.mode == "I":  # Pillow scales these to 16 bits, whatever their own maximum.
        return 2**16 - 1
    values = np.asarray(image)
    if image.mode == "F" and values.min() >= 0 and values.max() <= 1:
        return 1
    kind = "floats that are not all from 0 to 1" if image.mode == "F" else "signed or 32-bit integers"
    raise SampleError(f"its pixels are {kind}, so nothing says which value is white; save it with 8 or 16 bits")


def decode(data: bytes) -> Image.Image:
    """Return the image upright, in 8-bit RGB, with any transparency laid over white."""
    try:
        opened = Image.open(io.BytesIO(data))
        image = ImageOps.exif_transpose(opened)
        # Converting would clip values of over 8 bits, not scale them.
        if image.mode in WIDE_MODES:
            image = Image.fromarray(np.rint(np.asarray(image) / _white(opened) * 255).astype(np.uint8))
        elif image.mode.startswith("I;16"):
            image = image.convert("I").point(lambda value: value / 257).convert("L")
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")
    except Image.UnidentifiedImageError as error:
        raise SampleError("the image is corrupt or in an unknown format") from error
    except (*UNREADABLE, Image.DecompressionBombError) as error:
        raise SampleError(f"the image cannot be decoded: {error}") from error


def encode(image: Image.Image, file_format: str = "PNG") -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, file_format)
    return buffer.getvalue()
