"""Equalize a picture's local contrast (CLAHE), as the image recipe does in training."""

import numpy as np

from edgekit.inputs.images import opencv

_TILES = (8, 8)


def equalize(rgb: np.ndarray, clip_limit: float) -> np.ndarray:
    """Only the brightness is equalized, so that hues stay as they are."""
    cv2 = opencv()
    luma, *chroma = cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb))
    luma = cv2.createCLAHE(clip_limit, _TILES).apply(luma)
    return cv2.cvtColor(cv2.merge([luma, *chroma]), cv2.COLOR_YCrCb2RGB)
