"""Build frozen dataclasses from parsed JSON or TOML, checking every field against its annotation."""

import dataclasses
import functools
import sys
import types
import typing
from typing import Any, TypeVar

from edgekit.errors import listing

T = TypeVar("T")
_hints = functools.cache(typing.get_type_hints)


def option(default: Any, help: str, least: float = 0) -> Any:
    """A field that is also an option of a command. `least` bounds a number."""
    return dataclasses.field(default=default, metadata={"help": help, "least": least})


def parse(kind: type[T], value: Any) -> T:
    """Raises ValueError, naming the field, where `value` does not have the form of `kind`."""
    return _parse(kind, value, "")


def _parse(kind: Any, value: Any, where: str) -> Any:
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if type(value) is int and abs(value) > sys.float_info.max:
        raise ValueError(f"{where} is too large")
    if kind is Any or type(value) is kind or (origin is typing.Literal and value in args):
        return value
    if kind is float and type(value) is int:
        return float(value)
    if origin in (types.UnionType, typing.Union):
        if type(value) in args:
            return value
        return _parse(next(arg for arg in args if arg is not types.NoneType), value, where)
    if origin is tuple and isinstance(value, list | tuple):
        return tuple(_parse(args[0], item, f"{where}[{i}]") for i, item in enumerate(value))
    if origin is dict and isinstance(value, dict):
        return {key: _parse(args[1], item, f"{where}[{key!r}]") for key, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _record(kind, value, f"{where}." if where else "")
    wanted = f"one of {listing(args)}" if origin is typing.Literal else (origin or kind).__name__
    raise ValueError(f"{where or 'the content'} should be {wanted}, not {value!r:.60}")


def _record(kind: Any, value: dict[str, Any], prefix: str) -> Any:
    hints = _hints(kind)
    required = [f.name for f in dataclasses.fields(kind) if f.default is f.default_factory is dataclasses.MISSING]
    if unknown := [prefix + key for key in value if key not in hints]:
        raise ValueError(f"unknown field {listing(unknown)}; the fields are {listing(hints)}")
    if missing := [prefix + key for key in required if key not in value]:
        raise ValueError(f"missing field {listing(missing)}")
    return kind(**{key: _parse(hints[key], item, prefix + key) for key, item in value.items()})
