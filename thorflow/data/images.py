"""From an image file of any common kind to upright 8-bit RGB."""

import io
from typing import NamedTuple

import numpy as np
import pi_heif
from PIL import ExifTags, Image, UnidentifiedImageError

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


def decode_rgb(data: bytes) -> np.ndarray:
    """Pixels as uint8 of shape (height, width, 3)."""
    return np.asarray(decode_image(data))


def decode_image(data: bytes, shrink: int = 1) -> Image.Image:
    """Transparent parts lie on white. A JPEG comes out up to `shrink` times smaller, and sooner."""
    if not data:
        raise UnreadableImage("the file is empty")
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if shrink > 1:
                image.draft(None, (image.width // shrink, image.height // shrink))
            image.load()
            turn = _turn_upright(image)
            rgb = _to_rgb(image)
            return rgb if turn is None else rgb.transpose(turn)
    except UnidentifiedImageError as error:
        raise UnreadableImage(f"not an image in a known format ({', '.join(FORMATS)})") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadableImage(f"more than the limit of {MAX_PIXELS:,} pixels") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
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


def read_image(url: str) -> np.ndarray:
    filesystem, path = locate(url)
    try:
        check_file_size(filesystem.size(path) or 0)
        return decode_rgb(filesystem.cat_file(path))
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


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion would clip these to white. Integers span 16 bits, floats 0 to 1.
        grey = np.asarray(image, np.float32) * (255 if image.mode == "F" else 255 / 65535)
        image = Image.fromarray(np.nan_to_num(grey).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
