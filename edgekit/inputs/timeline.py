"""Cut rows into windows that cross no gap in their time column."""

import math
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from edgekit.errors import InputError
from edgekit.inputs.schema import Schema, follows, keeps_pace

_STRAY_REPEATS = 0.02  # up to this share, equal times are accidents and not a coarse clock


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
    # The better reading understands more dates, or else runs backwards less often.
    ranks = [(np.isfinite(reading).sum(), -(step < 0).sum()) for reading, step in zip(readings, steps, strict=True)]
    if ranks[0] == ranks[1] and not np.array_equal(steps[0], steps[1], equal_nan=True):
        example = text[text != ""].iloc[0]
        raise InputError(f"{where}: dates such as {example!r} may be day or month first; write them as YYYY-MM-DD")
    return readings[ranks.index(max(ranks))]


def _seconds(text: pd.Series, **options: object) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        dates = pd.to_datetime(text, errors="coerce", utc=True, **options)
    return (dates - pd.Timestamp("1970-01-01T00:00Z")).dt.total_seconds().to_numpy(float)


def with_pace(schema: Schema, times: np.ndarray) -> Schema:
    """The schema with the usual step of `times`, and with how many rows share one."""
    steps = np.diff(times)
    moves = steps[steps > 0]
    repeats = np.count_nonzero(steps == 0)
    if not len(moves):
        return schema
    period = float(f"{moves[follows(moves, np.median(moves))].mean():.6g}")
    sharing = 2 + math.ceil(repeats / len(moves)) if repeats > _STRAY_REPEATS * len(moves) else 1
    return replace(schema, period=period, rows_per_time=sharing)


def window_ends(usable: np.ndarray, times: np.ndarray | None, schema: Schema) -> np.ndarray:
    """Which rows end a window: usable rows with no gap in time, at the pace of training."""
    rows = np.arange(len(usable))
    length = schema.window or 1
    continues = np.r_[False, usable[:-1]][: len(usable)]
    if times is not None and schema.period and length > 1:
        steps = np.diff(times)
        first = np.maximum(rows - length + 1, 0)
        continues[1:] &= follows(steps, schema.period)
        ticks = np.r_[0, np.cumsum(steps > 0)]
        usable = usable & keeps_pace(times - times[first], ticks[rows] - ticks[first], schema)
    start = np.maximum.accumulate(np.where(continues, 0, rows))
    return usable & (rows - start + 1 >= length)


def windows(rows: np.ndarray, ends: np.ndarray, length: int) -> np.ndarray:
    """The `length` rows up to each index in `ends`."""
    return rows[ends[:, None] + np.arange(1 - length, 1)]
