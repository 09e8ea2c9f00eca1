"""Answer sensor rows as they come."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from edgekit.errors import EdgekitError, InputError
from edgekit.inputs.arrays import flatten
from edgekit.inputs.schema import Schema, follows, keeps_pace


class Stream:
    """Keeps the window of one source of rows. Use one for each source and thread."""

    def __init__(self, model: Callable[[Any], Any], schema: Schema) -> None:
        if not schema.window:
            raise EdgekitError("this model answers each row on its own, so call it directly")
        self._model = model
        self._schema = schema
        self._length = schema.window
        self._row_schema = replace(schema, shapes=((schema.width,),), window=None)
        self._numeric = all(column.categories is None for column in schema.columns)
        self._rows = np.zeros((2 * schema.window, schema.width))  # each row twice, so a window is one slice
        self.reset()

    def reset(self) -> None:
        """Start again, as after a gap."""
        self._count = 0
        self._clock: deque[tuple[float, int]] = deque(maxlen=self._length)  # each row's time, and the ticks up to it

    def push(self, row: Any, time: Any = None) -> Any:
        """The model's outputs for the window that ends with `row`, or None until there is a whole one.

        `row` is values in the schema's order, or a dict by column name; an empty value is NaN or None. A gap in
        `time`, which is in the units of training, starts a new window, and a window at another pace has no answer.
        """
        is_floats = type(row) is np.ndarray and row.dtype.kind == "f"
        if not (is_floats and self._numeric and row.shape == self._row_schema.shapes[0]):
            try:
                row, batched = flatten(row, self._row_schema)
                if batched:
                    raise InputError("push takes one row at a time")
            except InputError:
                self.reset()
                raise
        steady = self._advance_clock(time)
        at = self._count % self._length
        self._rows[at :: self._length] = row
        self._count += 1
        if self._count < self._length or not steady:
            return None
        return self._model(self._rows[at + 1 : at + 1 + self._length])

    def _advance_clock(self, time: float | None) -> bool:
        """Take in a new row's time, and tell whether the window up to it keeps pace, as far as is known."""
        if time is None or not self._schema.period:
            self._clock.clear()
            return True
        last, ticks = self._clock[-1] if self._clock else (time, 0)
        if not follows(time - last, self._schema.period):
            self.reset()
        ticks += time > last
        self._clock.append((time, ticks))
        start, earlier = self._clock[0]
        return len(self._clock) < self._length or bool(keeps_pace(time - start, ticks - earlier, self._schema))
