"""The errors that edgekit raises on purpose. Each message names the cause and what to do."""

from collections.abc import Iterable


class EdgekitError(Exception):
    """A failure that the user can act on; commands print it without a traceback."""


class InputError(EdgekitError, ValueError):
    """Data that does not fit the model."""


class UnsupportedError(EdgekitError):
    """A model, or a part of one, that edgekit cannot reproduce."""


def listing(names: Iterable[object], most: int = 30) -> str:
    """Quote names for a message."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def gist(error: BaseException) -> str:
    """One line of another library's exception."""
    text = getattr(getattr(error, "ag_error_metadata", None), "cause_message", error)  # inside a tf.function
    lines = [line.strip() for line in str(text).splitlines() if line.strip()]
    return lines[0][:300] if lines else type(error).__name__
