"""What a family of tables does differently from a plain one."""

from collections.abc import Callable
from dataclasses import dataclass

Spelling = Callable[[str], str]  # gives the same text for two names of one column


@dataclass(frozen=True)
class Dialect:
    spellings: tuple[Spelling, ...] = ()  # tried where a name is not found as it is written
    default_names: tuple[str, ...] = ()  # of a table that has this many columns and no header
    repeated_names: tuple[str, ...] = ()  # of columns that may come twice; the first is read
    loose_categories: bool = False  # training ignored a category's case and spaces, so another spelling is no repair


PLAIN = Dialect()
