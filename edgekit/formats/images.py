"""Turn image files into pixel arrays."""

import os
from pathlib import Path

import numpy as np

from edgekit.errors import InputError
from edgekit.formats.schema import Shape

MAX_PIXELS = 210_000_000
SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def list_images(path: Path) -> list[Path]:
    files = sorted(filter(is_image, path.rglob("*"))) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} holds no image files ({', '.join(SUFFIXES)})")
    return files


def class_of(file: Path, root: Path) -> str:
    """The name of the class folder that holds an image; empty if it lies in none."""
    parts = file.relative_to(root).parts
    return parts[0] if len(parts) > 1 else ""


def decode(content: bytes, name: str, shape: Shape) -> np.ndarray:
    """Upright RGB or grey pixels from 0 to 255, resized to `shape`."""
    os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(MAX_PIXELS))
    import cv2

    height, width, channels = shape
    data = np.frombuffer(content, np.uint8)
    try:
        pixels = cv2.imdecode(data, cv2.IMREAD_GRAYSCALE if channels == 1 else cv2.IMREAD_COLOR_RGB)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise InputError(f"{name} is not a readable image of at most {MAX_PIXELS // 10**6} megapixels")
    shrinking = pixels.shape[0] >= height and pixels.shape[1] >= width
    pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)
    return pixels.reshape(shape).astype(np.float32)
