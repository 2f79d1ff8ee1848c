import base64
import contextlib
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support import encode
from thorflow.data.images import decode_rgb, read_image
from thorflow.errors import InputError

NOISE = np.random.default_rng(0).integers(0, 256, (6, 4, 3), np.uint8)
HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAcdtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAA"
    "AAAAAAAAADRpbG9jAAAAAERAAAIAAQAAAAAB6wABAAAAAAAAAH8AAgAAAAACagABAAAAAAAAACQAAAA4aWluZgAAAAAA"
    "AgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZlAgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAABBmlwcnAAAADl"
    "aXBjbwAAAHVodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQAp"
    "QgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbqrprm4CGgwIAAAAyAAAADAIRiAAEABkQBwXPBiQAAABNjb2xybmNseAABAA0A"
    "BoAAAAAUaXNwZQAAAAAAAABAAAAAQAAAAChjbGFwAAAAEAAAAAEAAAAIAAAAAf///9AAAAAC////yAAAAAIAAAAQcGl4"
    "aQAAAAADCAgIAAAACWlyb3QDAAAAGWlwbWEAAAAAAAAAAQABBoECAwWEhgAAABppcmVmAAAAAAAAAA5jZHNjAAIAAQAB"
    "AAAAq21kYXQAAAB7KAGvBjIa0t2AXUCj2+Jo//+eB9D5S5/m/BO998cf//uxUuvN99YNTl5L5Kr9SyZ8QH+//SlD9HL/"
    "0GPm363OivsCIKTR/AiKAl0trdERERZXNGfORNJYZsRHKL1TXE4IIMqwaBwuUMtQnxM3xphBWEQ7G/ISM74ofMCoAAAA"
    "BkV4aWYAAE1NACoAAAAIAAEBEgADAAAAAQAGAAAAAAAA"
)
"""16 by 8 pixels, red on the left and blue on the right, to be turned clockwise."""


@pytest.mark.parametrize(
    ("image", "file_format", "rgb"),
    [
        (Image.new("L", (4, 4), 77), "PNG", (77, 77, 77)),
        (Image.new("1", (4, 4), 1), "PNG", (255, 255, 255)),
        (Image.new("RGB", (4, 4), (9, 99, 199)).quantize(), "GIF", (9, 99, 199)),
        (Image.new("CMYK", (4, 4), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
        (Image.new("RGBA", (4, 4), (0, 0, 255, 128)), "PNG", (127, 127, 255)),
        (Image.new("LA", (4, 4), (0, 0)), "PNG", (255, 255, 255)),
        (np.full((4, 4), 100 * 257, np.uint16), "PNG", (100, 100, 100)),
        (np.full((4, 4), 0.2, np.float32), "TIFF", (51, 51, 51)),
    ],
)
def test_every_mode_becomes_the_right_rgb(image, file_format, rgb):
    pixels = decode_rgb(encode(image, file_format))
    assert pixels.dtype == np.uint8
    np.testing.assert_allclose(pixels, np.full((4, 4, 3), rgb), atol=1)


@pytest.mark.parametrize("file_format", ["PNG", "TIFF"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (8, 1), (3, 2), (6, 3)])
def test_exif_rotation_is_applied(file_format, orientation, turns):
    exif = Image.Exif()
    exif[274] = orientation
    pixels = decode_rgb(encode(NOISE, file_format, exif=exif))
    np.testing.assert_array_equal(pixels, np.rot90(NOISE, turns))


def test_a_phone_s_heic_is_turned_once():
    pixels = decode_rgb(HEIC)
    assert pixels.shape == (16, 8, 3)
    np.testing.assert_allclose(pixels[[1, 14], 4], [(200, 30, 30), (30, 30, 200)], atol=8)


def test_so_is_avif():
    exif = Image.Exif()
    exif[274] = 6
    upright = decode_rgb(HEIC)
    pixels = decode_rgb(encode(np.rot90(upright), "AVIF", exif=exif, quality=100))
    np.testing.assert_allclose(pixels[[1, 14]], upright[[1, 14]], atol=8)


def test_broken_exif_is_no_error():
    np.testing.assert_array_equal(decode_rgb(encode(NOISE, exif=b"Exif\0\0nonsense")), NOISE)


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    png = encode(NOISE)
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    with pytest.raises(InputError, match="80,000,000 pixels"):
        decode_rgb(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF", "HEIF"]), st.data())
def test_a_damaged_file_is_decoded_or_refused_but_never_crashes(file_format, data):
    file = bytearray(HEIC if file_format == "HEIF" else encode(NOISE, file_format))
    file[data.draw(st.integers(0, len(file) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(InputError):
        assert decode_rgb(bytes(file)).shape[2] == 3


def test_read_image_names_the_file(tmp_path):
    (tmp_path / "cut.jpg").write_bytes(encode(NOISE, "JPEG")[:-20])
    (tmp_path / "folder.jpg").mkdir()
    for name in ["cut.jpg", "absent.jpg", "folder.jpg"]:
        with pytest.raises(InputError, match=name):
            read_image(str(tmp_path / name))
