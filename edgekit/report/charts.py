"""Place points and ticks for the SVG charts that the templates draw."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 400, 10, 230  # of the plot, in a view box of 420 x 275
_MOST_POINTS = 300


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
    words: Callable[[Any], str] = "{:g}".format

    def fit(
        self, values: np.ndarray, start: float, stop: float
    ) -> tuple[Callable[[Any], Any], list[tuple[float, str]]]:
        """The map from values to positions, and the ticks."""
        low, high = float(values.min()), float(values.max())
        if self.log:
            low, high = low / 1.2, high * 1.2
            decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
            marks = (1,) if high / low > 500 else (1, 2, 5) if high / low > 4 else (1, 1.5, 2, 3, 4, 5, 7)
            ticks = [m * 10.0**d for d in decades for m in marks if low <= m * 10.0**d <= high]
        else:
            rough = (high - low or abs(high) or 1) / 5
            step = next(s for m in (1, 2, 5, 10) if (s := m * 10.0 ** math.floor(math.log10(rough))) >= rough * 0.999)
            first = math.floor(low / step + 1e-9)
            ticks = [i * step for i in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]
            low, high = ticks[0], ticks[-1]
        warp: Callable[[Any], Any] = np.log if self.log else np.asarray

        def place(value: Any) -> Any:
            return np.round(start + (stop - start) * (warp(value) - warp(low)) / (warp(high) - warp(low)), 1)

        return place, [(float(place(tick)), re.sub(r"\.0+ ", " ", self.words(tick))) for tick in ticks]


def chart(title: str, x: Axis, y: Axis, series: Sequence[Series]) -> dict[str, Any]:
    across, x_ticks = x.fit(np.concatenate([s.x for s in series]), _LEFT, _RIGHT)
    up, y_ticks = y.fit(np.concatenate([s.y for s in series]), _BOTTOM, _TOP)
    drawn = []
    for own in series:
        points = np.column_stack([across(own.x), up(own.y)])
        if not own.labels and len(points) > _MOST_POINTS:  # evenly along the line, so that corners survive
            length = np.r_[0, np.abs(np.diff(points, axis=0)).sum(axis=1).cumsum()]
            points = points[np.searchsorted(length, np.linspace(0, length[-1], _MOST_POINTS))]
        drawn.append({"name": own.name, "points": points.tolist(), "labels": own.labels})
    return {"title": title, "x": x.title, "y": y.title, "x_ticks": x_ticks, "y_ticks": y_ticks, "series": drawn}
