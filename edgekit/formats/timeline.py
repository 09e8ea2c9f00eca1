"""Find gaps in a time column and cut rows into windows. Training and the runtime both use this."""

import warnings

import numpy as np
import pandas as pd

from edgekit.errors import InputError
from edgekit.formats.schema import follows

TIME_NAMES = ("timestamp", "time", "datetime")


def to_times(cells: np.ndarray, where: str) -> np.ndarray:
    """Numbers as they are and dates as seconds; NaN where a cell is empty or unreadable."""
    text = pd.Series(cells, dtype=str).str.strip()
    filled = (text != "").sum()
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce").to_numpy(float)
    if 2 * np.isfinite(numbers).sum() >= filled:
        return numbers
    iso = _seconds(text, format="ISO8601")
    if 2 * np.isfinite(iso).sum() >= filled:
        return iso
    readings = [_seconds(text, dayfirst=dayfirst) for dayfirst in (False, True)]
    steps = [np.diff(reading) for reading in readings]
    merits = [(np.isfinite(reading).sum(), -(own < 0).sum()) for reading, own in zip(readings, steps, strict=True)]
    if merits[0] == merits[1] and not np.array_equal(steps[0], steps[1], equal_nan=True):
        example = text[text != ""].iloc[0]
        raise InputError(f"{where}: dates such as {example!r} may be day or month first; write them as YYYY-MM-DD")
    return readings[merits.index(max(merits))]


def _seconds(text: pd.Series, **options: object) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        dates = pd.to_datetime(text, errors="coerce", utc=True, **options)
    return (dates - pd.Timestamp("1970-01-01T00:00Z")).dt.total_seconds().to_numpy(float)


def usual_period(times: np.ndarray) -> float | None:
    steps = np.diff(times)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else None


def window_ends(usable: np.ndarray, times: np.ndarray | None, period: float | None, length: int) -> np.ndarray:
    """Which rows end a window: `length` usable rows with no gap in time."""
    continues = np.r_[False, usable[:-1]]
    if times is not None and period is not None:
        continues[1:] &= follows(np.diff(times), period)
    rows = np.arange(len(usable))
    start = np.maximum.accumulate(np.where(continues, 0, rows))
    return usable & (rows - start + 1 >= length)


def windows(rows: np.ndarray, ends: np.ndarray, length: int) -> np.ndarray:
    """The `length` rows up to each index in `ends`."""
    return rows[ends[:, None] + np.arange(1 - length, 1)]
