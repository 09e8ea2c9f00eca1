"""Outputs appear whole or not at all."""

from dataclasses import dataclass

import pytest

from edgekit import EdgekitError
from edgekit.formats.folder import Format


@dataclass(frozen=True)
class Note:
    text: str


NOTE = Format("note", "note.json", 1, Note)


def write(target, text, fail=False):
    with NOTE.create(target) as stage:
        (stage / f"{text}.txt").write_text(text)
        if fail:
            raise OSError("No space left on device")
        NOTE.write_index(stage, Note(text))


def test_a_failed_write_leaves_the_earlier_folder_and_a_good_one_replaces_it(tmp_path):
    write(tmp_path / "out", "first")
    with pytest.raises(OSError, match="No space"):
        write(tmp_path / "out", "second", fail=True)
    assert NOTE.open(tmp_path / "out").file("first.txt").read_text() == "first"
    write(tmp_path / "out", "third")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["note.json", "out", "third.txt"]


def test_a_file_that_the_user_added_is_never_deleted(tmp_path):
    write(tmp_path / "out", "first")
    (tmp_path / "out" / "mine.txt").write_text("mine")
    with pytest.raises(EdgekitError, match=r"did not write \('mine.txt'\)"):
        write(tmp_path / "out", "second")
