"""Read a cell as a number where pandas does not."""

import math
import re

from edgekit.inputs.text_lines import BAD_BYTE

_CONSTANTS = dict.fromkeys(("", "-", "?", "na", "n/a", "#n/a", "null", "none"), math.nan) | {"true": 1.0, "false": 0.0}
_PLAIN_MARKS = str.maketrans("\N{MINUS SIGN}\N{FULLWIDTH HYPHEN-MINUS}\N{FULLWIDTH FULL STOP}", "--.")
_THOUSANDS = {  # by the decimal mark
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(?P<mark>[\s'])\d{3}((?P=mark)\d{3})*(\.\d+)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(?P<mark>[\s'.])\d{3}((?P=mark)\d{3})*(,\d+|(?!(?P=mark))\.\d+)?"),
}
_POINT_OR_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_COMMA_NUMBER = r" *[-+]?(?![1-9]\d{0,2},\d{3}\b)[\d.]*,\d+(?:[eE][-+]?\d+)? *"  # not 1,234, which proves nothing


def has_decimal_comma(text: str, separator: str) -> bool:
    """Whether a whole cell of these rows is a number that can only have a decimal comma."""
    if separator == ",":
        return '"' in text and bool(re.search(f'(?m)(?:^|,)"{_COMMA_NUMBER}"', text))
    return "," in text and bool(re.search(f"(?m)(?:^|[{separator}]){_COMMA_NUMBER}(?:$|[{separator}])", text))


def to_number(cell: str, decimal: str) -> float | None:
    """NaN for an empty cell, and None for one that cannot be read."""
    text = cell.strip().casefold().translate(_PLAIN_MARKS)
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if "_" in text:  # Python would read 1_2 as 12
        return None
    if decimal == "," and _POINT_OR_THOUSANDS.fullmatch(text):
        return None
    if grouped := _THOUSANDS[decimal].fullmatch(text):
        text = text.replace(grouped["mark"], "")
    try:
        return float(int(text, 16)) if text.startswith("0x") else float(text.replace(decimal, "."))
    except (ValueError, OverflowError):
        return None


def why_unreadable(cell: str) -> str:
    if BAD_BYTE in cell:
        return "is not UTF-8 text"
    if re.fullmatch(r"\s*[-+\N{MINUS SIGN}]?\d[\d.,'\s]*", cell):
        return "is ambiguous; use one decimal mark and no thousands separator"
    return "is not a number"
