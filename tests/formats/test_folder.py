"""Outputs appear whole or not at all."""

import os
import sys
from dataclasses import dataclass, make_dataclass
from pathlib import Path

import pytest

from edgekit import EdgekitError
from edgekit.formats import output_file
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


@pytest.mark.parametrize("name", ["first.txt", "note.json"])
def test_a_file_that_the_user_edited_is_never_replaced(tmp_path, name):
    write(tmp_path / "out", "first")
    edited = (tmp_path / "out" / name).read_text().replace("first", "mine", 1)
    (tmp_path / "out" / name).write_text(edited)
    with pytest.raises(EdgekitError, match=f"changed since edgekit wrote them \\('{name}'"):
        write(tmp_path / "out", "second")
    assert (tmp_path / "out" / name).read_text() == edited


def test_a_field_of_a_later_release_asks_for_an_upgrade(tmp_path):
    NOTE.write_index(tmp_path, make_dataclass("Later", ["text", "colour"])("hello", "red"))
    with pytest.raises(EdgekitError, match=r"upgrade edgekit.*'colour'") as caught:
        NOTE.open(tmp_path)
    assert "damaged" not in str(caught.value)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_new_name_reaches_the_disk_too(tmp_path, monkeypatch):
    flushed = []
    monkeypatch.setattr(os, "fsync", lambda number: flushed.append(Path(f"/proc/self/fd/{number}").readlink()))
    write(tmp_path / "out", "first")
    assert flushed[-1] == tmp_path.resolve() and {"first.txt", "note.json"} <= {path.name for path in flushed}


@pytest.mark.parametrize("attributes", [True, False])
@pytest.mark.parametrize("writer", [output_file.whole, output_file.growing])
def test_a_file_of_results_is_replaced_until_someone_edits_it(tmp_path, monkeypatch, writer, attributes):
    if not attributes:
        monkeypatch.delattr(os, "setxattr", raising=False)
    for text in ("row,status\n1,ok\n", "row,status\n1,invalid\n"):
        with writer(tmp_path / "a.csv") as put:
            put(text)
        assert (tmp_path / "a.csv").read_text() == text
    (tmp_path / "a.csv").write_text("row,status\n1,ok\n")
    with pytest.raises(EdgekitError, match="was edited"), writer(tmp_path / "a.csv"):
        pass
