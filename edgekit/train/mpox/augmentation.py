"""The paper's augmentations: flips, rotation, centre crop, shifts, brightness, contrast, saturation, hue, noise."""

import zlib

import numpy as np

from edgekit.inputs.images import opencv

_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])


def augmented(pixels: np.ndarray, copy: int) -> np.ndarray:
    """Copy 0 is the image itself. Every other depends only on the image and its number."""
    if not copy:
        return pixels
    cv2 = opencv()
    generator = np.random.default_rng([zlib.crc32(pixels.tobytes()), copy])
    uniform = generator.uniform
    height, width, _ = pixels.shape
    flipped = pixels[:: -1 if uniform() < 0.25 else 1, :: -1 if uniform() < 0.5 else 1]
    warp = cv2.getRotationMatrix2D((width / 2, height / 2), uniform(-20, 20), uniform(1, 1.25))
    warp[:, 2] += uniform(-0.06, 0.06, 2) * (width, height)
    moved = cv2.warpAffine(flipped, warp, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)

    hue = uniform(-0.1, 0.1)
    saturation, contrast, brightness = uniform(0.85, 1.15, 3)
    turn = np.eye(3)
    turn[1:, 1:] = saturation * np.array([[np.cos(hue), -np.sin(hue)], [np.sin(hue), np.cos(hue)]])
    colours = contrast * np.linalg.inv(_TO_YIQ) @ turn @ _TO_YIQ
    toned = cv2.transform(moved, brightness * np.c_[colours, np.full(3, (1 - contrast) * moved.mean())])
    noise = generator.standard_normal(pixels.shape, np.float32) * uniform(0, 3)
    return cv2.add(toned, noise, dtype=cv2.CV_8U)
