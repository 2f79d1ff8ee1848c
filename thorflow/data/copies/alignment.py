"""Lays one grey image over another."""

import cv2
import numpy as np

_ALIGNED_AT = (40, 96, 192)
_ITERATIONS = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3)
_MOST_WARP = 0.25
_MOST_MOTION = 0.04
"""Of a subject from one frame to the next, as a share of the image's side."""


def aligned(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The other as shifted, zoomed and turned onto the one, and a mask of where it lies."""
    warp = _affine_map(one, other)
    size = one.shape[::-1]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    moved = cv2.warpAffine(other, warp, size, flags=flags, borderMode=cv2.BORDER_REFLECT)
    return moved, cv2.warpAffine(np.ones_like(one), warp, size, flags=flags) > 0.99


def without_motion(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The other with each of its parts moved a little, by optical flow, to where the one has it."""
    finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flow = finder.calc(one.astype(np.uint8), other.astype(np.uint8), np.zeros(0))
    most = _MOST_MOTION * max(one.shape)
    flow = flow.clip(-most, most)
    rows, columns = np.indices(one.shape, np.float32)
    x = columns + flow[..., 0]
    y = rows + flow[..., 1]
    return cv2.remap(other, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def resized(image: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return cv2.resize(image, (int(shape[1]), int(shape[0])), interpolation=cv2.INTER_AREA)


def _affine_map(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """From the first to the second, coarse to fine. At worst, the identity."""
    warp = identity = np.eye(2, 3, dtype=np.float32)
    for shape in dict.fromkeys(tuple(np.minimum(one.shape, side)) for side in _ALIGNED_AT):
        small = [resized(each, np.array(shape)) for each in (one, other)]
        # Without their slow changes, a recoloured region does not pull the fit.
        small = [each - cv2.GaussianBlur(each, (0, 0), min(max(shape) / 16, 2.5)) for each in small]
        to_small = _scaling(np.divide(shape, one.shape))
        start = (to_small @ _square(warp) @ np.linalg.inv(to_small))[:2].astype(np.float32)
        try:
            _, found = cv2.findTransformECC(
                small[0], small[1], start, cv2.MOTION_AFFINE, _ITERATIONS
            )
        except cv2.error:  # It did not converge.
            return warp
        warp = (np.linalg.inv(to_small) @ _square(found) @ to_small)[:2].astype(np.float32)
        if (np.abs(warp - identity) / (1, 1, max(one.shape))).max() > _MOST_WARP:
            return identity
    return warp


def _scaling(factors: np.ndarray) -> np.ndarray:
    """From a pixel's centre to where that is in the resized image."""
    down, along = factors
    return np.array([[along, 0, (along - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])


def _square(warp: np.ndarray) -> np.ndarray:
    return np.vstack([warp, (0, 0, 1)])
