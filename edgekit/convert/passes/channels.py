"""Which channels of a network can only be removed together, and which not at all.

A channel is one position on a tensor's last axis. Each gets a number here, and those that are tied form a group.
"""

import math

import numpy as np

FIXED = 0  # the group of all channels that must stay


class Ties:
    """A union-find, in which the lowest number of a group stands for it."""

    def __init__(self) -> None:
        self._parents = [FIXED]

    def new(self, width: int) -> np.ndarray:
        first = len(self._parents)
        self._parents += range(first, first + width)
        return np.arange(first, first + width)

    def tie(self, first: np.ndarray, second: np.ndarray) -> None:
        """The channels of two tensors whose values correspond in the order of memory.

        With equal widths that ties them one to one. Through a reshape, it ties all that ever hold the same value.
        """
        period = math.gcd(len(first), len(second))
        for column in np.concatenate([first, second]).reshape(-1, period).T.tolist():
            roots = set(map(self._root, column))
            lowest = min(roots)
            for root in roots:
                self._parents[root] = lowest

    def fix(self, channels: np.ndarray) -> None:
        self.tie(channels, np.array([FIXED]))

    def groups(self) -> np.ndarray:
        """The group of each channel, by its number."""
        return np.array([self._root(channel) for channel in range(len(self._parents))])

    def _root(self, channel: int) -> int:
        parents = self._parents
        while parents[channel] != channel:
            parents[channel] = parents[parents[channel]]  # which shortens the next search
            channel = parents[channel]
        return channel
