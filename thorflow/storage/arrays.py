"""Arrays inside JSON records, as Base64."""

import base64

import numpy as np
from numpy.typing import DTypeLike


def to_text(array: np.ndarray) -> str:
    return base64.b64encode(array.tobytes()).decode()


def from_text(text: str, dtype: DTypeLike) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), dtype)
