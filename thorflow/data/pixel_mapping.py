"""How deep and transparent images become 8-bit RGB, and one such mapping for a whole dataset."""

import math
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

_WHITE = 255
_GREY = 128
_BITS_PER_SAMPLE = 258
_NO_DATA = -9999
_MOST_VALUES = 2**20
_LIGHT = 230
_DARK = 25
_LEAST_LIGHT_SHARE = 0.05


class PixelMapping(Protocol):
    """A model's preprocessing is one, and so is a dataset's record."""

    @property
    def value_range(self) -> tuple[float, float] | None: ...

    @property
    def background(self) -> int: ...


class FixedMapping(NamedTuple):
    value_range: tuple[float, float] | None = None
    """Without one, integers span 16 bits and floats 0 to 1. With equal ends, each image's own."""
    background: int = _WHITE


PLAIN = FixedMapping()
EACH_ITS_OWN = FixedMapping((0, 0), _GREY)
"""It shows what any image holds, before the dataset's mapping is known."""


class Traits(NamedTuple):
    """What one image tells of the mapping that it needs. NaN where it does not apply."""

    low: float = math.nan
    high: float = math.nan
    full_scale: float = math.nan
    """The value that `PLAIN` takes for white."""
    ink: float = math.nan
    """How light its visible part is."""
    has_pages: bool = False

    @property
    def needs_mapping(self) -> bool:
        return not (math.isnan(self.low) and math.isnan(self.ink))


def to_rgb(image: Image.Image, mapping: PixelMapping, file: bytes = b"") -> Image.Image:
    """Pillow drops the low bits of deep colours, so those are taken from its `file`."""
    values = _deep_values(image, file if mapping.value_range else b"")
    if values is not None:
        low, high = mapping.value_range or (0, _full_scale(image))
        if low == high:
            low, high = _span(values)
        shallow = Image.fromarray(to_bytes(values, low, high))
        if image.mode in ("RGBA", "LA"):
            shallow.putalpha(image.getchannel("A"))
        image = shallow
    if image.has_transparency_data:
        behind = Image.new("RGBA", image.size, (mapping.background,) * 3)
        image = Image.alpha_composite(behind, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def to_bytes(values: np.ndarray, black: float, white: float) -> np.ndarray:
    scaled = (np.asarray(values, np.float32) - black) * (255 / (white - black or 1))
    return np.nan_to_num(scaled).round().clip(0, 255).astype(np.uint8)


def traits_of(image: Image.Image, file: bytes) -> Traits:
    """It decodes no ordinary image."""
    # A phone's photo may hold previews, which are no pages.
    has_pages = image.format not in ("MPO", "HEIF") and getattr(image, "is_animated", False)
    traits = Traits(has_pages=has_pages)
    if (values := _deep_values(image, file)) is not None:
        traits = Traits(*_span(values), _full_scale(image), has_pages=has_pages)
    if image.has_transparency_data:
        grey, alpha = np.asarray(image.convert("RGBA").convert("LA")).reshape(-1, 2).T
        if alpha.min() < _GREY:
            return traits._replace(ink=float(np.average(grey, weights=alpha + 1e-9)))
    return traits


def mapping_for(traits: np.ndarray) -> FixedMapping:
    """From a row of `Traits` for each image that has any. It is `PLAIN` wherever that will do."""
    low, high, full_scale, ink, _ = traits.reshape(-1, len(Traits._fields)).T
    is_deep = ~np.isnan(low)
    inks = ink[~np.isnan(ink)]
    background = _WHITE
    if len(inks) and np.mean(inks > _LIGHT) >= _LEAST_LIGHT_SHARE:
        background = _GREY if (inks < _DARK).any() else 0
    value_range = _range(low[is_deep], high[is_deep], full_scale[is_deep]) if any(is_deep) else None
    return FixedMapping(value_range, background)


def _range(lows: np.ndarray, highs: np.ndarray, scales: np.ndarray) -> tuple[float, float] | None:
    """A few odd images don't decide it. Its ends are round, so that new images seldom move them."""
    low = float(np.percentile(lows, 1, method="nearest"))
    high = float(np.percentile(highs, 99, method="nearest"))
    if high == low or (low >= 0 and high <= scales.min() and 2 * (high - low) >= scales.max()):
        return None
    step = 2.0 ** math.floor(math.log2((high - low) / 16))
    return step * math.floor(low / step), step * math.ceil(high / step)


def _span(values: np.ndarray) -> tuple[float, float]:
    """Without dead pixels, and the marks for no data."""
    some = values.ravel()[:: values.size // _MOST_VALUES | 1]
    known = some[np.isfinite(some) & (some > _NO_DATA)]
    low, high = np.percentile(known, [0.1, 99.9], method="nearest") if known.size else (0, 0)
    return float(low), float(high)


def _full_scale(image: Image.Image) -> int:
    return 1 if image.mode == "F" else 65535


def _deep_values(image: Image.Image, file: bytes) -> np.ndarray | None:
    if image.mode.startswith("I") or image.mode == "F":
        return np.asarray(image, np.float32)
    if image.format == "PNG":
        is_deep = file[24:25] == b"\x10"
    else:
        is_deep = np.max(getattr(image, "tag_v2", {}).get(_BITS_PER_SAMPLE, 8)) > 8
    if not (file and is_deep and image.mode in ("RGB", "RGBA", "LA")):
        return None
    import cv2  # It takes a while, and few images need it.

    channels = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_UNCHANGED)
    if channels is None or channels.ndim != 3 or channels.shape[1::-1] != image.size:
        raise ValueError("its 16-bit colours can't be decoded")
    return channels[:, :, 2::-1].astype(np.float32)
