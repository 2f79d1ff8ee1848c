"""From an image file of any common kind to upright 8-bit RGB."""

import contextlib
import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pi_heif
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from thorflow.data.pixel_mapping import PLAIN, PixelMapping, Traits, to_rgb, traits_of
from thorflow.errors import InputError
from thorflow.storage.urls import locate


class Encoded(NamedTuple):
    """An image file, with the size of its upright pixels."""

    data: bytes
    height: int
    width: int


Picture = np.ndarray | Image.Image | Encoded
"""In the form that it came in: converting a large one takes as long as resizing it."""

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 256 * 2**20
_STORED_QUALITY = 90
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF")

# A phone's photo also holds small copies and depth maps, which nothing here reads.
pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImage(InputError):
    """Its message is the reason alone. The caller knows the file."""


def decode_rgb(data: bytes, mapping: PixelMapping = PLAIN) -> np.ndarray:
    """Pixels as uint8 of shape (height, width, 3)."""
    return np.asarray(decode_image(data, mapping))


def decode_image(data: bytes, mapping: PixelMapping = PLAIN, shrink: int = 1) -> Image.Image:
    """A JPEG comes out up to `shrink` times smaller, and sooner."""
    with _opened(data) as image:
        if shrink > 1:
            image.draft(None, (image.width // shrink, image.height // shrink))
        image.load()
        return upright_rgb(image, mapping, data)


def upright_rgb(image: Image.Image, mapping: PixelMapping, file: bytes = b"") -> Image.Image:
    turn = _turn_upright(image)
    rgb = to_rgb(image, mapping, file)
    return rgb if turn is None else rgb.transpose(turn)


def examine(data: bytes) -> Traits:
    """It refuses a JPEG file that was left half written."""
    if not data.startswith(b"\xff\xd8"):
        with _opened(data) as image:
            return traits_of(image, data)
    # Pillow would take the zeros for pixels. A whole file has its end mark before any padding.
    if data.endswith(bytes(8)) and not data.rstrip(b"\0").endswith(b"\xff\xd9"):
        try:
            simplejpeg.decode_jpeg(data, min_factor=8, min_height=1, min_width=1, strict=True)
        except ValueError as error:
            raise UnreadableImage("it is half written, and padded with zeros") from error
    return Traits()


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    if not data:
        raise UnreadableImage("the file is empty")
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except UnidentifiedImageError as error:
        raise UnreadableImage(f"not an image in a known format ({', '.join(FORMATS)})") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadableImage(f"more than the limit of {MAX_PIXELS:,} pixels") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError) as error:
        raise UnreadableImage(str(error)) from error


def shrunk_to_jpeg(pixels: np.ndarray, shorter_side: int) -> Encoded:
    height, width = (round(n * shorter_side / min(pixels.shape[:2])) for n in pixels.shape[:2])
    small = Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC)
    file = io.BytesIO()
    small.save(file, "JPEG", quality=_STORED_QUALITY)
    return Encoded(file.getvalue(), height, width)


def turn_of(data: bytes) -> Image.Transpose | None:
    """What sets the file's pixels upright."""
    with Image.open(io.BytesIO(data), formats=FORMATS) as image:
        return _turn_upright(image)


def read_image(url: str, mapping: PixelMapping = PLAIN) -> Image.Image:
    filesystem, path = locate(url)
    try:
        check_file_size(filesystem.size(path) or 0)
        return decode_image(filesystem.cat_file(path), mapping)
    except FileNotFoundError as error:
        raise InputError(f"Can't read the image {url}: there is no such file.") from error
    except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Can't read the image {url}: {error.strerror or error}.") from error
    except UnreadableImage as error:
        raise InputError(f"Can't read the image {url}: {error}.") from error


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise UnreadableImage(f"larger than the limit of {MAX_FILE_BYTES >> 20} MiB")


def _turn_upright(image: Image.Image) -> Image.Transpose | None:
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Broken EXIF fails in many ways, and leaves the pixels sound.
        return None
