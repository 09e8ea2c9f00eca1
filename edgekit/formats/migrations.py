"""All that edgekit knows of older formats. A field that they lack and that has a default needs nothing here."""

import re
from pathlib import PurePosixPath
from typing import Any

from edgekit.formats.bundle import ANY_NAME, EXPORT_C, EXPORT_TFLM
from edgekit.formats.folder import Folder

_EARLIER_FOLDERS = {EXPORT_C: "c", EXPORT_TFLM: "around_tflite"}


def upgrade_index(noun: str, index: dict[str, Any]) -> None:
    """The votes of bundle format 1 have no names and cannot stop early. Those of format 2 have both."""
    if noun == "bundle":
        program = index["program"]
        program["stops_early"] = bool(program.get("voters"))
        if program["members"] > 1 and not program.get("voters"):
            program["voters"] = [str(i + 1) for i in range(program["members"])]


def upgrade_agreement(fields: dict[str, Any]) -> dict[str, Any]:
    """The global weights of run folder format 1 are for the first revision of the stress network."""
    return {"revision": 1} | fields


def _with_any_name(text: str) -> str:
    """The opening comment holds the user's own column and class names, which stay as they are."""
    opening, end, code = text.partition("*/")
    opening = re.sub(r"(?<= )MODEL(?=_(IN|OUT)PUTS )", ANY_NAME.upper(), opening)
    code = re.sub(r"\bMODEL(?=_)", ANY_NAME.upper(), re.sub(r"\bmodel(?=_|\.h\b)", ANY_NAME, code))
    return opening + end + code


def export_sources(bundle: Folder[Any], folder: str) -> dict[str, str]:
    """The files of one of a bundle's export folders. Formats 1 and 2 hold their C under the name `model` only."""

    def files_in(parent: str) -> dict[str, str]:
        paths = (path for path in bundle.checksums if path.startswith(f"{parent}/"))
        return {PurePosixPath(path).name: bundle.read(path).decode() for path in paths}

    if files := files_in(folder):
        return files
    return {
        re.sub(r"^model(?=\.)", ANY_NAME, name): text if name.startswith("ek_") else _with_any_name(text)
        for name, text in files_in(_EARLIER_FOLDERS[folder]).items()
        if name != "library.c"
    }
