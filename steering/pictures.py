"""Images, known by the hash of their bytes and decoded as a viewer would show them."""

import io
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image, ImageOps

from steering.errors import SampleError
from steering.identity import digest

THUMBNAIL_SIZE = (160, 160)
MOST_PIXELS = 100_000_000
Image.MAX_IMAGE_PIXELS = MOST_PIXELS // 2  # Pillow warns above this, and refuses twice as many.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


@dataclass(frozen=True)
class Picture:
    digest: str
    source: Path | bytes = field(compare=False, repr=False)

    @classmethod
    def of(cls, source: Path | bytes) -> "Picture":
        return cls(digest(source if isinstance(source, bytes) else source.read_bytes()), source)

    def read(self) -> bytes:
        if isinstance(self.source, bytes):
            return self.source
        try:
            data = self.source.read_bytes()
        except OSError as error:
            raise SampleError(f"cannot read {self.source.name}: {error.strerror}") from error
        if digest(data) != self.digest:
            raise SampleError(f"{self.source.name} changed while the job ran")
        return data

    @property
    def is_too_large(self) -> bool:
        """Only the header is read. An image that is corrupt fails later, by itself."""
        try:
            Image.open(io.BytesIO(self.source) if isinstance(self.source, bytes) else self.source).close()
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            return isinstance(error, Image.DecompressionBombError)
        return False

    def thumbnail(self) -> bytes:
        image = decode(self.read())
        image.thumbnail(THUMBNAIL_SIZE)
        return encode(image, "JPEG")


def decode(data: bytes) -> Image.Image:
    """Return the image upright, in 8-bit RGB, with any transparency laid over white."""
    try:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
        if image.mode.startswith("I;16"):  # Converting would clip 16-bit values, not scale them.
            image = image.convert("I").point(lambda value: value / 257).convert("L")
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")
    except Image.UnidentifiedImageError as error:
        raise SampleError("the image is corrupt or in an unknown format") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise SampleError(f"the image cannot be decoded: {error}") from error


def encode(image: Image.Image, file_format: str = "PNG") -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, file_format)
    return buffer.getvalue()
