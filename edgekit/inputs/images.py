"""Turn image files and pictures of any size into a model's pixels."""

import os
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TypeVar

import numpy as np

from edgekit.errors import InputError
from edgekit.inputs.limits import check_size
from edgekit.inputs.schema import Shape

PixelStep = Callable[[np.ndarray], np.ndarray]  # from bytes of the model's shape to the same
_Input = TypeVar("_Input")
MAX_PIXELS = 210_000_000
SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
_FOURTEEN_BITS = 1 << 14  # a 16-bit picture that stays below this is more likely a sensor's fewer bits
_JPEG_FRAMES = (0xC0, 0xC1, 0xC2)


def opencv() -> ModuleType:
    """Imported late: it is slow to load, and reads its pixel limit only then."""
    os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(MAX_PIXELS))
    import cv2

    return cv2


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def list_images(path: Path) -> list[Path]:
    """Hidden folders hold copies and thumbnails, so they are left out."""
    if not path.is_dir():
        return [path]
    found = (file for file in path.rglob("*") if is_image(file) and not file.is_dir())
    files = sorted(file for file in found if not any(part.startswith(".") for part in file.relative_to(path).parts))
    if not files:
        raise InputError(f"{path} holds no image files ({', '.join(SUFFIXES)})")
    return files


def class_of(file: Path, root: Path) -> str:
    """The name of the class folder that holds an image; empty if it lies in none."""
    parts = file.relative_to(root).parts
    return parts[0] if len(parts) > 1 else ""


def _jpeg_side(content: bytes) -> int:
    """The shorter side in pixels; 0 where the header does not tell."""
    at = 2
    while at + 9 <= len(content) and content[at] == 0xFF:
        if content[at + 1] in _JPEG_FRAMES:
            return min(int.from_bytes(content[at + 5 : at + 7]), int.from_bytes(content[at + 7 : at + 9]))
        at += 2 + int.from_bytes(content[at + 2 : at + 4])
    return 0


def _on_white(pixels: np.ndarray, white: int) -> np.ndarray:
    """Transparent pixels may hide any colour."""
    cv2 = opencv()
    cover = cv2.multiply(white - pixels[..., :3], pixels[..., [3, 3, 3]], scale=1 / white)
    return white - cover


def _upright(content: bytes, shape: Shape) -> np.ndarray | None:
    cv2 = opencv()
    data = np.frombuffer(content, np.uint8)
    flags = cv2.IMREAD_GRAYSCALE if shape[2] == 1 else cv2.IMREAD_COLOR_RGB
    if content.startswith(b"\xff\xd8"):  # a JPEG decodes at a fraction of its size for a fraction of the work
        for factor in (8, 4, 2):
            if _jpeg_side(content) >= factor * max(shape[:2]):
                return cv2.imdecode(data, flags | getattr(cv2, f"IMREAD_REDUCED_GRAYSCALE_{factor}"))
        return cv2.imdecode(data, flags)
    stored, kinds, metadata = cv2.imdecodeWithMetadata(data, cv2.IMREAD_UNCHANGED)
    if stored is not None and (stored.shape[2:] == (4,) or stored.dtype != np.uint8):
        # OpenCV gives either the stored pixels or the EXIF rotation, so it reads the plain image again.
        if stored.shape[2:] == (4,) and stored.dtype.kind == "u":
            stored = _on_white(stored, np.iinfo(stored.dtype).max)
        _, data = cv2.imencodeWithMetadata(".png", _as_bytes(stored), kinds, metadata, [cv2.IMWRITE_PNG_COMPRESSION, 0])
    return cv2.imdecode(data, flags)


def _resized(pixels: np.ndarray, shape: Shape) -> np.ndarray:
    cv2 = opencv()
    height, width, _ = shape
    shrinking = pixels.shape[0] >= height and pixels.shape[1] >= width
    pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)
    return pixels.reshape(shape)


def decode(content: bytes, name: str, shape: Shape) -> np.ndarray:
    """Upright RGB or grey bytes, resized to `shape`."""
    try:
        pixels = _upright(content, shape)
    except opencv().error:
        pixels = None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if pixels is None:
        raise InputError(f"{name} is not a readable image of at most {MAX_PIXELS // 10**6} megapixels")
    return _resized(pixels, shape)


def read(path: Path, shape: Shape) -> np.ndarray:
    try:
        check_size(path, "an image")
        return decode(path.read_bytes(), str(path), shape)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def opened(x: _Input, shape: Shape) -> _Input | np.ndarray:
    """A path, the bytes of a file, or a list of either, as pixels. Anything else is returned as it is."""
    if isinstance(x, bytes):
        return decode(x, "the input", shape)
    if isinstance(x, str | os.PathLike):
        return read(Path(x), shape)
    if isinstance(x, list | tuple) and x and all(isinstance(item, bytes | str | os.PathLike) for item in x):
        return np.stack([opened(item, shape) for item in x])
    return x


def in_byte_range(pixels: np.ndarray) -> np.ndarray:
    """One picture on the scale from 0 to 255. One whose scale cannot be told is refused."""
    if pixels.dtype == np.uint8:
        return pixels
    low, high = pixels.min(), pixels.max()
    if pixels.dtype == np.uint16 and high >= _FOURTEEN_BITS:
        return (pixels >> 8).astype(np.uint8)
    if not 0 <= low <= high <= 255 or (high <= 1 and (pixels % 1).any()):
        hint = "; scale 10, 12 or 14 bits to 8" if pixels.dtype == np.uint16 else ""
        raise InputError(f"the model takes pixels from 0 to 255, and these go from {low:g} to {high:g}{hint}")
    return pixels


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    pixels = in_byte_range(pixels)
    return pixels if pixels.dtype == np.uint8 else np.rint(pixels).astype(np.uint8)


def prepare(picture: np.ndarray, shape: Shape, step: PixelStep | None) -> np.ndarray:
    """One grey, RGB or RGBA picture of any size as bytes of `shape`, with `step` applied last."""
    cv2 = opencv()
    pixels = np.atleast_3d(_as_bytes(picture))
    if pixels.shape[2] == 4:
        pixels = _on_white(pixels, 255)
    if pixels.shape[2] != shape[2]:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY if shape[2] == 1 else cv2.COLOR_GRAY2RGB)
    pixels = _resized(pixels, shape)
    return step(pixels) if step else pixels
