"""Compute a frozen backbone's features once for each image, and keep them on disk until the run is written."""

import hashlib
import logging
import time
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.formats.atomic import staged_file
from edgekit.train.mpox.photos import Items, Photos

log = logging.getLogger(__name__)
_BATCH = 16
_SAVE_SECONDS = 60


def _digest(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(np.ascontiguousarray(part).data)
    return digest.hexdigest()[:24]


def features(backbone: Any, photos: Photos, items: Items, cache: Path) -> np.ndarray:
    key = _digest(photos.pixels, photos.schema.clahe or 0, backbone.output.shape[1], *backbone.get_weights())
    file = cache / f"{key}.npz"
    known: dict[tuple[int, ...], np.ndarray] = {}
    if file.exists():
        with np.load(file) as saved:
            known = dict(zip(map(tuple, saved["items"].tolist()), saved["features"], strict=True))
    wanted = list(map(tuple, items.tolist()))
    missing = [item for item in wanted if item not in known]
    saved_at = time.monotonic()
    for start in range(0, len(missing), _BATCH):
        batch = missing[start : start + _BATCH]
        last = start + _BATCH >= len(missing)
        known.update(zip(batch, backbone.predict_on_batch(photos.prepared(np.array(batch))), strict=True))
        if last or time.monotonic() > saved_at + _SAVE_SECONDS:
            with staged_file(file) as stage, stage.open("wb") as sink:
                np.savez(sink, items=list(known), features=list(known.values()))
            log.info(f"{backbone.name}: {start + len(batch):,} of {len(missing):,} images")
            saved_at = time.monotonic()
    return np.array([known[item] for item in wanted])
