"""Place points and ticks for the SVG charts that the templates draw."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 400, 10, 230  # of the plot, in a view box of 420 x 275
_MOST_POINTS = 300
Ticks = list[tuple[float, str]]  # position and label


@dataclass(frozen=True)
class Series:
    name: str
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray
    labels: Sequence[str] = ()  # with a label for each point, the points are dots and not a line


@dataclass(frozen=True)
class Axis:
    title: str
    log: bool = False
    format: Callable[[float], str] = "{:g}".format

    def fit(self, values: np.ndarray, start: float, stop: float) -> tuple[Callable[[ArrayLike], np.ndarray], Ticks]:
        """The map from values to positions, and the ticks."""
        low, high = float(values.min()), float(values.max())
        if self.log:
            low, high = low / 1.2, high * 1.2
            ticks = _log_ticks(low, high)
        else:
            ticks = _linear_ticks(low, high)
            low, high = ticks[0], ticks[-1]
        warp: Callable[..., np.ndarray] = np.log if self.log else np.asarray

        def place(value: ArrayLike) -> np.ndarray:
            return np.round(start + (stop - start) * (warp(value) - warp(low)) / (warp(high) - warp(low)), 1)

        return place, [(float(place(tick)), re.sub(r"\.0+ ", " ", self.format(tick))) for tick in ticks]


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    x_ticks: Ticks
    y_ticks: Ticks
    series: Sequence[Series]
    points: list[list[list[float]]]  # of each series, in the view box


def _log_ticks(low: float, high: float) -> list[float]:
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    marks = (1,) if high / low > 500 else (1, 2, 5) if high / low > 4 else (1, 1.5, 2, 3, 4, 5, 7)
    return [m * 10.0**d for d in decades for m in marks if low <= m * 10.0**d <= high]


def _linear_ticks(low: float, high: float) -> list[float]:
    """About five round steps that enclose the range."""
    rough = (high - low or abs(high) or 1) / 5
    decade = 10.0 ** math.floor(math.log10(rough))
    step = next(m * decade for m in (1, 2, 5, 10) if m * decade >= rough * 0.999)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    return [i * step for i in range(first, last + 1)]


def chart(title: str, x: Axis, y: Axis, series: Sequence[Series]) -> Chart:
    place_x, x_ticks = x.fit(np.concatenate([s.x for s in series]), _LEFT, _RIGHT)
    place_y, y_ticks = y.fit(np.concatenate([s.y for s in series]), _BOTTOM, _TOP)
    placed = []
    for s in series:
        points = np.column_stack([place_x(s.x), place_y(s.y)])
        if not s.labels and len(points) > _MOST_POINTS:  # evenly along the line, so that corners survive
            length = np.r_[0, np.abs(np.diff(points, axis=0)).sum(axis=1).cumsum()]
            points = points[np.searchsorted(length, np.linspace(0, length[-1], _MOST_POINTS))]
        placed.append(points.tolist())
    return Chart(title, x, y, x_ticks, y_ticks, series, placed)
