"""An image on a detector's canvas, and the way back to the image's own pixels."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from thorflow.data.images import Encoded, Picture, decode_image
from thorflow.data.transforms import Input, shape_of
from thorflow.models.faster_rcnn.design import DetectorShape


class Placed(NamedTuple):
    canvas: np.ndarray
    """Normalised and channels-last. It is 0 beside the image."""
    width: int
    height: int
    """Of the image itself."""
    scale: np.ndarray
    """From a box on the image to that on the canvas."""

    def on_the_image(self, found: np.ndarray) -> np.ndarray:
        """For rows of box, score and class. A box that lies beside the image becomes zeros."""
        rows = found.copy()
        rows[:, :4] = (found[:, :4] / self.scale).clip(0, [self.width, self.height] * 2)
        rows[(rows[:, :2] >= rows[:, 2:4]).any(1)] = 0
        return rows


def place(
    picture: Picture,
    design: DetectorShape,
    inputs: Input,
    flips: tuple[bool, bool] = (False, False),
    coarsely: bool = False,
) -> Placed:
    """`flips` mirror it across, and down. Training may decode a large JPEG file `coarsely`."""
    height, width = shape_of(picture)
    scale = design.scale_for(height, width)
    down, across = (max(1, round(side * scale)) for side in (height, width))
    if isinstance(picture, Encoded):
        picture = decode_image(picture.data, inputs, int(1 / scale) if coarsely else 1)
    image = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    pixels = np.asarray(image.resize((across, down), Image.Resampling.BILINEAR))
    pixels = np.flip(
        pixels, [axis for axis, flips_it in zip((1, 0), flips, strict=True) if flips_it]
    )
    canvas = np.zeros((design.height, design.width, 3), np.float32)
    mean, std = (255 * np.array(part, np.float32) for part in (inputs.mean, inputs.std))
    canvas[:down, :across] = (pixels - mean) / std
    return Placed(canvas, width, height, np.array([across / width, down / height] * 2, np.float32))
