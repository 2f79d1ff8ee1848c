"""64-bit digests. Stores and published models hold them, so they must stay as they are."""

import hashlib

import numpy as np


def mixed(keys: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys = (keys ^ keys >> np.uint64(shift)) * np.uint64(multiplier)
    return keys


def text_id(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode(errors="surrogateescape")).digest()[:8])


def file_id(checksum: bytes) -> int:
    return int.from_bytes(checksum[:8], "little")


def file_ids(checksums: np.ndarray) -> np.ndarray:
    """From a row of SHA-256's bytes for each file."""
    return checksums[:, :8].copy().view("<u8").ravel()
