"""Photographs as phones and editors save them."""

import struct
import zlib

import cv2
import numpy as np
import pytest

from edgekit import InputError
from edgekit.inputs import images
from edgekit.inputs.arrays import flatten
from edgekit.inputs.schema import Schema

SHAPE = (32, 32, 3)
TURNED = np.frombuffer(b"II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, 6, 0), np.uint8)  # EXIF: a quarter turn


def scene(height=300, width=400):
    """RGB, different in every corner."""
    corners = np.array([[[250, 0, 0], [0, 250, 0]], [[0, 0, 250], [120, 120, 120]]], np.uint8)
    return cv2.resize(corners, (width, height))


def saved(suffix, rgb, exif=None):
    stored = rgb if rgb.ndim == 2 else rgb[..., [2, 1, 0, 3][: rgb.shape[2]]]
    kinds, metadata = ([], []) if exif is None else ([cv2.IMAGE_METADATA_EXIF], [exif])
    return cv2.imencodeWithMetadata(suffix, np.ascontiguousarray(stored), kinds, metadata)[1].tobytes()


def opaque(rgb):
    return np.dstack([rgb, np.full_like(rgb[..., 0], np.iinfo(rgb.dtype).max)])


FORMS = {
    "12 megapixels": lambda: saved(".jpg", scene(3000, 4000)),
    "turned JPEG": lambda: saved(".jpg", np.rot90(scene()), TURNED),
    "turned, with alpha": lambda: saved(".png", opaque(np.rot90(scene())), TURNED),
    "16 bits": lambda: saved(".png", scene().astype(np.uint16) * 257),
    "16 bits with alpha": lambda: saved(".png", opaque(scene().astype(np.uint16) * 257)),
    "TIFF": lambda: saved(".tif", scene()),
    "WebP": lambda: saved(".webp", scene()),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_photograph_gives_the_same_pixels(form):
    expected = cv2.resize(scene(), SHAPE[:2], interpolation=cv2.INTER_AREA)
    assert np.abs(images.decode(FORMS[form](), form, SHAPE).astype(int) - expected).mean() < 2


def test_grey_stays_grey_and_transparent_is_white():
    assert (images.decode(saved(".png", np.full((9, 9), 77, np.uint8)), "", SHAPE) == 77).all()
    assert (images.decode(saved(".png", opaque(scene()) * np.uint8([1, 1, 1, 0])), "", SHAPE) == 255).all()


def test_arrays_are_prepared_as_files_are_and_a_range_of_0_to_1_is_refused():
    schema = Schema((SHAPE,), image=True, clahe=2.0)
    expected, _ = flatten(images.decode(saved(".png", scene()), "", SHAPE), schema)
    for array in (scene(), scene().astype(float), opaque(scene()), scene().astype(np.uint16) * 257, scene()[None]):
        np.testing.assert_array_equal(flatten(array, schema)[0], expected)
    for garbage in (scene() / 255, scene() * np.nan, scene() - 128.0):
        with pytest.raises(InputError, match="pixels from 0 to 255"):
            flatten(garbage, schema)


@pytest.mark.parametrize("size", [(32, 32), (300, 400)])
def test_pixels_on_another_scale_are_refused_at_every_size(size):
    schema, picture = Schema((SHAPE,), image=True), scene(*size)
    twelve_bits = picture.astype(np.uint16) * 16
    for wrong in (np.float32(picture / 255), twelve_bits, picture - 128.0, np.stack([picture, picture / 255])):
        with pytest.raises(InputError, match="pixels from 0 to 255"):
            flatten(wrong, schema)
    for content in (saved(".png", twelve_bits), saved(".tif", np.float32(picture / 255))):
        with pytest.raises(InputError, match="photo: the model takes pixels from 0 to 255"):
            images.decode(content, "photo", SHAPE)
    np.testing.assert_array_equal(flatten(picture.astype(np.uint16) * 257, schema)[0], flatten(picture, schema)[0])


def claiming(side):
    png = bytearray(saved(".png", scene()))
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    return bytes(png)


@pytest.mark.parametrize(
    "content", [b"", b"\xff\xd8\xff", saved(".png", scene())[:500], claiming(60_000)], ids=range(4)
)
def test_a_damaged_or_huge_image_is_refused(content):
    with pytest.raises(InputError, match="photo is not a readable image of at most 210 megapixels"):
        images.decode(content, "photo", SHAPE)


def test_a_jpeg_that_was_cut_short_gets_no_answer():
    whole = saved(".jpg", scene())
    with pytest.raises(InputError, match="not a readable image"):
        images.decode(whole[: len(whole) // 2], "photo", SHAPE)
