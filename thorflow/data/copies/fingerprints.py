"""A small description of an image that a new size, quality, crop or brightness hardly changes.

It is the lowest frequencies of the image's cosine transform, as in a perceptual hash, but with
their values kept, so that two can be mirrored and aligned without their pixels.
"""

import functools
import zlib

import cv2
import numpy as np
import scipy

FINGERPRINT = np.dtype([("waves", "i1", (12, 12)), ("colour", "u1", (3,)), ("crc", "<u4")])
"""`crc` is that of the thumbnail."""
MIRRORS = ((1, 1), (1, -1), (-1, 1), (-1, -1))
"""Each is a step down the rows and along the columns."""

_SIDE = 32
_KEPT = 12
_SEARCHED, _COMPARED = 8, 10
"""Higher frequencies tell more, but a crop changes them more."""
_MOTIONS = 5
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# Photos are mostly low frequencies, which look-alikes share.
_WEIGHTS = np.sqrt(np.hypot(*np.mgrid[:_KEPT, :_KEPT])).astype(np.float32)
_IS_ODD = np.arange(_KEPT) % 2 == 1
_SIGNS = np.array(
    [np.outer(np.where(_IS_ODD, down, 1), np.where(_IS_ODD, along, 1)) for down, along in MIRRORS],
    np.float32,
)
_COLOUR_WEIGHT = 0.25 / 255
"""Enough to order images of one shape, and too little to part a recoloured copy."""


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[:2] == (_SIDE, _SIDE):
        return pixels
    return cv2.resize(pixels, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)


def fingerprints_of(thumbnails: list[np.ndarray]) -> np.ndarray:
    pixels = np.array(thumbnails, np.float32).reshape(-1, _SIDE, _SIDE, 3)
    grey = pixels @ _LUMA
    waves = scipy.fft.dctn(grey, axes=(1, 2), norm="ortho")[:, :_KEPT, :_KEPT] * _WEIGHTS
    largest = np.abs(waves).max((1, 2), keepdims=True)
    fingerprints = np.zeros(len(pixels), FINGERPRINT)
    fingerprints["waves"] = np.round(127 * waves / np.maximum(largest, 1))
    fingerprints["colour"] = np.round(np.einsum("nyxc->nc", pixels) / _SIDE**2)
    fingerprints["crc"] = [zlib.crc32(each.tobytes()) for each in thumbnails]
    return fingerprints


def search_vectors(fingerprints: np.ndarray) -> np.ndarray:
    """Near for copies. Mirroring changes only the signs of odd frequencies, so those go."""
    waves = _unit(_lowest(fingerprints["waves"].astype(np.float32), _SEARCHED))
    odd = (_lowest(_SIGNS, _SEARCHED) < 0).any(0)
    colours = fingerprints["colour"] * np.float32(_COLOUR_WEIGHT)
    # Faiss has fast code for 64 values. The first wave is always 0, and the last are the finest.
    return np.hstack([np.where(odd, np.abs(waves), waves)[:, 1:62], colours])


def best_mirrors(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each pair, the index in `MIRRORS` that suits it best, and the correlation with that."""
    one = _unit(_lowest(first["waves"], _SEARCHED).astype(np.float32))
    other = _unit(_lowest(second["waves"], _SEARCHED).astype(np.float32))
    correlations = (one * other) @ _lowest(_SIGNS, _SEARCHED).T
    return correlations.argmax(1), correlations.max(1)


def aligned_distances(first: np.ndarray, second: np.ndarray, mirrors: np.ndarray) -> np.ndarray:
    """What no small shift, zoom or turn explains: the tangent distance of Simard et al. (1998)."""
    one = _unit(first["waves"].astype(np.float32).reshape(-1, _KEPT**2))
    other = _unit((second["waves"] * _SIGNS[mirrors]).reshape(-1, _KEPT**2))
    difference = _lowest((one - other).reshape(-1, _KEPT, _KEPT), _COMPARED)
    tangents = ((one + other) @ _motions()).reshape(-1, _MOTIONS, _COMPARED**2)
    products = tangents @ tangents.transpose(0, 2, 1) + 1e-3 * np.eye(_MOTIONS)
    along = tangents @ difference[..., None]
    explained = (np.linalg.solve(products, along) * along).sum((1, 2))
    return (difference**2).sum(1) - explained


@functools.cache
def _motions() -> np.ndarray:
    """A matrix from a fingerprint to its derivatives by each shift, each zoom and a turn."""
    weights = np.maximum(_WEIGHTS, 1)
    basis = np.eye(_KEPT**2).reshape(-1, _KEPT, _KEPT) / weights
    images = scipy.fft.idctn(basis, s=(4 * _KEPT, 4 * _KEPT), axes=(1, 2), norm="ortho")
    down, along = np.gradient(images, axis=(1, 2))
    y, x = np.mgrid[-1 : 1 : 4j * _KEPT, -1 : 1 : 4j * _KEPT]
    moved = np.stack([down, along, y * down, x * along, x * down - y * along], 1)
    waves = scipy.fft.dctn(moved, axes=(2, 3), norm="ortho")[..., :_KEPT, :_KEPT] * _WEIGHTS
    return waves[..., :_COMPARED, :_COMPARED].reshape(_KEPT**2, -1).astype(np.float32)


def _lowest(waves: np.ndarray, count: int) -> np.ndarray:
    return waves[:, :count, :count].reshape(len(waves), count**2)


def _unit(rows: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return rows / np.maximum(lengths, 1)[:, None]
