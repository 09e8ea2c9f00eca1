"""Tables as people save them give the same numbers as a clean one, or name what is ambiguous."""

import gzip

import numpy as np
import pytest

from edgekit import InputError
from edgekit.inputs.flow_names import FLOWS
from edgekit.inputs.samples import read_batches
from edgekit.inputs.schema import Column, Schema
from edgekit.inputs.table import open_table
from edgekit.inputs.timeline import to_times, window_ends, with_pace

CLEAN = "heart rate,eda,note\n71.5,0.25,calm\n80,,a b\n-3,1e3,x\n"
EXPECTED = [[71.5, 0.25], [80, np.nan], [-3, 1000]]


def read(tmp_path, content, names=("heart rate", "eda"), file="t.csv"):
    (tmp_path / file).write_bytes(content if isinstance(content, bytes) else content.encode())
    with open_table(tmp_path / file, names) as table:
        blocks = list(table.blocks(table.require(names) if names else table.data_columns()[:2]))
    starts = np.cumsum([0, *(len(block.numbers) for block in blocks)])
    faults = {start + row: why for start, b in zip(starts, blocks, strict=False) for row, why in b.faults.items()}
    return np.concatenate([block.numbers for block in blocks]), faults


@pytest.mark.parametrize("names", [("heart rate", "eda"), ()])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ", "),
        CLEAN.replace("heart rate,eda", " Heart_Rate ,EDA"),
        CLEAN.replace("\n", ",\n"),
        "Export of 2 May\n\n" + CLEAN,
        "Export,,\n,,\n" + CLEAN.replace("calm\n", "calm\n\n,,\n"),
        "\n" * 60 + CLEAN,
        CLEAN.replace("1e3", "1\u202f000").replace("-3", "\u22123"),
        CLEAN.replace("1e3", "1'000").replace("71.5", "\uff17\uff11\uff0e\uff15"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("a b\n", "a b\nheart rate,eda,note\n"),
        CLEAN.replace("a b", '"a, ""b""\nc"').replace("71.5", '"71.5"'),
        CLEAN.replace("a b", '5" wide'),
        CLEAN.replace("a b", '"a\nb, c, d"'),
        CLEAN.replace("a b", "25 \u00b0C").encode("latin-1"),
        CLEAN.replace(",,", ",N/A,").replace("80", "0x50"),
        ",heart rate,eda\n0,71.5,0.25\n1,80,\n2,-3,1e3\n",
    ],
)
def test_saved_forms_read_alike(tmp_path, content, names):
    numbers, faults = read(tmp_path, content, names)
    np.testing.assert_array_equal(numbers, EXPECTED)
    assert not faults


def test_points_among_decimal_commas_are_read_only_where_they_are_clear(tmp_path):
    numbers, faults = read(tmp_path, "heart rate;eda;unused\n1 234,5;0.25;7,5\n25.581;1;2\n\u221225.581;1;2\n")
    assert numbers[0].tolist() == [1234.5, 0.25] and list(faults) == [1, 2]
    assert all("ambiguous" in why for why in faults.values())


def test_points_between_thousands_are_read_among_decimal_commas(tmp_path):
    numbers, faults = read(tmp_path, "heart rate;eda\n1.234,5;1\n1.234.567;1\n25.581;1\n1.234.5;1\n")
    assert numbers[:2, 0].tolist() == [1234.5, 1234567] and list(faults) == [2, 3]


@pytest.mark.parametrize("first", ["1'234;2'345.5", "1.234,0;2.345,5"])
def test_a_first_row_of_grouped_numbers_is_not_taken_for_a_header(tmp_path, first):
    numbers, faults = read(tmp_path, first + "\n1;2\n3;4\n", ())
    assert numbers.tolist() == [[1234, 2345.5], [1, 2], [3, 4]] and not faults


def test_a_lone_column_may_have_decimal_commas(tmp_path):
    assert read(tmp_path, "eda\n1,5\n2\n3\n", ())[0].tolist() == [[1.5], [2], [3]]


def test_gzip_and_no_header(tmp_path):
    np.testing.assert_array_equal(read(tmp_path, gzip.compress(CLEAN.encode()), file="t.csv.gz")[0], EXPECTED)
    np.testing.assert_array_equal(read(tmp_path, "71.5,0.25\n80,\n-3,1e3", ())[0], EXPECTED)


@pytest.mark.parametrize("above", ["", "Logger ready\n", "Export,,\n,,\n", "0,1,2\n", "400,410,Label\n"])
def test_a_title_or_a_header_of_numbers_is_not_a_row(tmp_path, above):
    numbers, faults = read(tmp_path, above + "71.5,0.25,1\n80,,0\n-3,1e3,1\n", ())
    np.testing.assert_array_equal(numbers, EXPECTED)
    assert not faults


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("71,5,0,25,calm", "5 cells where the table has 3"),
        ("1," * 258 + "1", "259 cells where the table has 3"),
        ("71.5,0.2", "2 cells where the table has 3"),
        ('"1,234",0.25,calm', "'1,234' in column 'heart rate' is ambiguous"),
        ("10\u00b2,0.25,calm", "in column 'heart rate' is not a number"),
        ("71.5,low,calm", "'low' in column 'eda' is not a number"),
        ('71.5,0.25,"calm', "a quote that is never closed"),
    ],
)
def test_a_row_that_cannot_be_read_is_marked_and_the_others_are_kept(tmp_path, row, cause):
    numbers, faults = read(tmp_path, CLEAN + row + "\n")
    np.testing.assert_array_equal(numbers[:3], EXPECTED)
    assert list(faults) == [3] and cause in faults[3]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("note", "eda"), "2 columns called 'eda'"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "cells",
    [
        ["86399", "86400"],
        ["2024-01-31T23:59:59Z", "2024-02-01T00:00:00Z"],
        ["31/01/2024 23:59:59", "01/02/2024 00:00:00"],
        ["01/31/2024 11:59:59 PM", "02/01/2024 12:00:00 AM"],
        ["01.02.2024 10:00:00", "01.02.2024 10:00:01"],
    ],
)
def test_spellings_of_time_give_the_same_step(cells):
    assert np.diff(to_times(np.array(cells), "t.csv")) == 1


def test_dates_whose_step_depends_on_the_reading_are_refused():
    with pytest.raises(InputError, match="day or month first"):
        to_times(np.array(["01/02/2024", "02/02/2024"]), "t.csv")


def test_a_year_far_from_ours_is_a_gap_and_no_crash():
    assert np.diff(to_times(np.array(["2024-01-02 10:00", "0202-01-02 10:00"]), "t.csv")) < 0


def test_a_clock_that_is_coarser_than_the_rows_still_gives_windows():
    seconds = np.arange(40) // 4 * 1.0
    schema = with_pace(Schema(((8, 1),), window=8), seconds)
    assert window_ends(np.ones(40, bool), seconds, schema)[7:].all()
    assert not window_ends(np.ones(40, bool), 0 * seconds, schema).any()


@pytest.mark.parametrize("ending", ["\n", ",\n"])
def test_flows_without_a_header_have_the_columns_of_unsw_nb15(tmp_path, ending):
    rows = [[str(100 * row + column + 1) for column in range(49)] for row in range(3)]
    (tmp_path / "flows.csv").write_text("".join(",".join(row) + ending for row in rows))
    with open_table(tmp_path / "flows.csv", ["dur", "sbytes"], FLOWS) as table:
        (block,) = table.blocks(table.require(["dur", "sbytes"]))
    assert block.numbers.tolist() == [[7, 8], [107, 108], [207, 208]] and not block.faults


def test_a_schema_of_flows_finds_other_names_and_the_first_of_a_repeated_column(tmp_path):
    (tmp_path / "flows.csv").write_text("Destination Port,Fwd Header Length,Fwd Header Length\n0x50,20,40\n")
    columns = (Column("Dst Port"), Column("Fwd Header Len"))
    (batch,) = read_batches(tmp_path / "flows.csv", Schema(((2,),), columns, flows=True))
    assert batch.x.tolist() == [[80, 20]]
    with pytest.raises(InputError, match="lacks the column"):
        list(read_batches(tmp_path / "flows.csv", Schema(((2,),), columns)))
