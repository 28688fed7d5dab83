"""Files as people save them give the clean file's table, or a refusal that names the cause."""

import gzip
import sys
from contextlib import suppress

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outof import OutofError, read_table
from outof.data.files import formats, workbooks
from outof.formula import design_matrix

CLEAN = """site,id,dose,x,y,n
Zürich,007,None,0.25,3,12
Bern,7,Low,-1.5,7,1500
Genève,012,Low,1234.5,0,14
Bern,12,None,2.125,11,25
"""
TABLE = pd.DataFrame(
    {
        "site": ["Zürich", "Bern", "Genève", "Bern"],
        "id": ["007", "7", "012", "12"],
        "dose": ["None", "Low", "Low", "None"],
        "x": [0.25, -1.5, 1234.5, 2.125],
        "y": [3, 7, 0, 11],
        "n": [12, 1500, 14, 25],
    },
    index=range(2, 6),
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
ROWS = [list(TABLE), *TABLE.to_numpy().tolist()]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def read(content, name="counts.csv", **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(folder / name, **options)

    return read


def workbook(path, merged=None, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        if merged:
            sheet.merge_cells(merged)
    book.save(path / "book.xlsx")
    return path / "book.xlsx"


SAVED = {
    "clean": CLEAN,
    "semicolons": GERMAN,
    "points for thousands": GERMAN.replace("1500", "1.500").replace("1234", "1.234"),
    "commas for thousands": CLEAN.replace("1500", '"1,500"'),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": GERMAN.replace(";", "\t").encode("utf-16"),
    "cp1252": GERMAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "minus sign": CLEAN.replace("-", "−"),
    "wide digits": CLEAN.replace("0.25", "０．２５"),
    "footnote": CLEAN + "\nCounted twice\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms(read, form):
    pd.testing.assert_frame_equal(read(SAVED[form]), TABLE)


@pytest.mark.parametrize("title", ["Counts, 2024\n\n", "Counts;;;;;\nby;me;;;;\n", "sep=;\n\n"])
def test_rows_keep_the_numbers_of_the_file(read, title):
    text = title + GERMAN.replace("\nGenève", "\n;;;;;\n\nGenève")
    pd.testing.assert_frame_equal(read(text), TABLE.set_axis([4, 5, 8, 9]))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN + "Total,,,,21,1551\n", "row 6 looks like a totals row"),
        (CLEAN + ",,,,21,1551\n", "row 6 looks like a totals row"),
        (CLEAN + "Subtotal,,,,21,1551\nBasel,9,Low,1,2,3\n", "row 6 looks like a totals row"),
        (CLEAN.replace("n\nZ", "n\n,,,mg,count,count\nZ"), "row 2 has 'mg' under 'x'.*units"),
        (CLEAN + CLEAN, "row 6 repeats the column names"),
        (CLEAN.replace("dose", "y"), "columns 3 and 5 have the duplicate name 'y'"),
        (CLEAN.replace("-1.5", "-1,5"), "row 3 has 7 fields"),
        (CLEAN + "Bern,1,Low,1,2,3\n" * 300 + "Bern,1,Low,1,5,2,3\n", "row 306 has 7 fields"),
        (CLEAN.replace("-1.5,", ""), "row 3 has 5 fields"),
        (CLEAN.replace("Genève", '"Genève'), "row 4.*never closed"),
        ("a,1,5\nb,2,5\na,3,5\n", "row 1 holds values"),
        ("y;n\n3;950\n4;1.000\n", "row 3 has n = 1.000.*thousands"),
        ("id\tx\tn\n1.1\t0,5\t950\n1.2\t2\t1.000\n", "row 3 has n = 1.000.*thousands"),
        ("y,n\n", "no rows"),
        ("", "no table"),
        (bytes(range(256)), "not text"),
    ],
    ids=lambda value: value[-25:],
)
def test_ambiguous_files_are_refused(read, text, words):
    with pytest.raises(OutofError, match=rf"counts\.csv: .*{words}"):
        read(text)


def test_what_only_looks_odd_is_read(read):
    assert len(read("cut,y,n\nnone,1,5\npartial,2,5\ntotal,3,5\nnone,1,6\ntotal,4,7\n")) == 5
    assert list(read("sample,0,1\ns1,4,5\ns2,6,7\n")) == ["sample", "0", "1"]
    assert list(read('"","y","n"\n"1",4,5\n"2",6,7\n')) == ["column 1", "y", "n"]
    assert list(read("taxon,y\nk;p;c,1\nk;p;d,2\n")) == ["taxon", "y"]
    assert list(read("1,2\n3,4\n", skip=0)) == ["1", "2"]
    assert read("id,y\n12345678901234567,1\n,2\n12345678901234568,3\n")["id"].nunique() == 2


@pytest.mark.parametrize(
    "last", ["1,007,a", "1,12345678901234567,a", '1,"007","a,b"', "1, 007,a", '1,007,"a\nb"']
)
def test_a_padded_id_far_down_is_seen(read, last):
    table = read("y,id,g\n" + "1,7,a\n0,8,b\n" * 100_000 + last)
    assert (table["id"].nunique(), table["y"].sum()) == (3, 100_001)


@pytest.mark.parametrize("far_down", ["7.10", "1E2", "n.d.", "", "1.000", "1,5", "1_0", "-3"])
@pytest.mark.parametrize("usual", ["{}", "-{},5", "0,{:06}"])
def test_the_quick_reading_of_numbers_changes_nothing(read, usual, far_down):
    rows = "".join(f"{usual.format(k)};0,5;3\n" for k in range(300)) + f"{far_down};1,5;4\n"
    # With null in its first row, a column is read as text.
    quick, as_text = (read(f"x;dose;y\n{first}{rows}") for first in ("", "null;1,5;null\n"))
    pd.testing.assert_frame_equal(quick, as_text.iloc[1:].set_axis(quick.index), check_dtype=False)


def test_ids_stay_apart_among_many(read):
    ids = [f"1.{k}" for k in (*range(100_000, 100_300, 7), *range(1, 400))]
    assert read("id,y\n" + "".join(f"{name},1\n" for name in ids))["id"].tolist() == ids


def test_a_short_row_among_measurements_is_refused(read):
    with pytest.raises(OutofError, match="row 302 has 2 fields"):
        read("y,n,x\n" + "1,5,-0.5\n" * 300 + "1,-0.5\n")


@pytest.mark.parametrize(
    "cells", [("1", "2", "n.d."), ("1", "2", "<0.1"), ("5%", "10%", "20%"), ("1,250", "2", "3")]
)
def test_doubtful_numbers_cost_nothing_until_used(read, cells):
    table = read("y\tx\n" + "".join(f"{k}\t{cell}\n" for k, cell in enumerate(cells)))
    assert design_matrix("~ y", table)[0].matrix.shape == (3, 2)
    with pytest.raises(OutofError, match=r"row [24]"):
        design_matrix("~ x", table)


def test_a_workbook_with_a_cover_and_a_title(tmp_path):
    path = workbook(tmp_path, cover=[["About"], ["By", "us"], ["Year", 2024]], data=[["Counts"], [], *ROWS])
    pd.testing.assert_frame_equal(read_table(path), TABLE.set_axis(range(4, 8)))


def test_two_likely_sheets_need_a_choice(tmp_path):
    path = workbook(tmp_path, first=ROWS[:4], second=ROWS)
    with pytest.raises(OutofError, match="'first', 'second'"):
        read_table(path)
    with pytest.raises(OutofError, match="Did you mean 'second'"):
        read_table(path, sheet="secnd")
    pd.testing.assert_frame_equal(read_table(path, sheet="second"), TABLE)


def test_a_merged_label_belongs_to_each_row(tmp_path):
    path = workbook(tmp_path, "A2:A3", data=[["g", "y"], ["a", 1], [None, 2], ["b", 4]])
    assert read_table(path)["g"].tolist() == ["a", "a", "b"]


def test_size_limits(tmp_path, read, monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "stray.xlsx")
    with pytest.raises(OutofError, match="reaches to cell XFD1048576"):
        read_table(tmp_path / "stray.xlsx")
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(OutofError, match="unpacks to"):
        read_table(workbook(tmp_path, data=ROWS))
    monkeypatch.setattr(formats, "MAX_TEXT_BYTES", 1000)
    with pytest.raises(OutofError, match="more text than the limit"):
        read(gzip.compress(CLEAN.encode() * 100), "counts.csv.gz")


def test_other_formats(tmp_path, read):
    pd.testing.assert_frame_equal(read(gzip.compress(CLEAN.encode()), "counts.csv.gz"), TABLE)
    TABLE.to_excel(tmp_path / "t.ods", index=False, engine="odf")
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.ods"), TABLE)
    TABLE.set_index("site").to_parquet(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.parquet"), TABLE.set_axis(range(1, 5)))


def test_h5ad(tmp_path):
    import anndata

    with pd.option_context("future.infer_string", False):  # anndata 0.12 cannot write pandas 3's text
        cells = anndata.AnnData(obs=pd.DataFrame(TABLE.to_dict("list"), list("abcd")))
        cells.write_h5ad(tmp_path / "t.h5ad")
    assert read_table(tmp_path / "t.h5ad").to_dict() == cells.obs.to_dict()


def test_a_missing_extra_names_the_command(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(OutofError, match=r'pip install "\.\[parquet\]"'):
        read(b"", "t.parquet")


def test_a_misspelt_file_name(tmp_path):
    (tmp_path / "counts.csv").touch()
    with pytest.raises(OutofError, match=r"Did you mean 'counts\.csv'"):
        read_table(tmp_path / "count.csv")


QUICK = settings(derandomize=True, deadline=None, max_examples=200)
CELLS = st.sampled_from(
    ["", " ", "y", "n", "1", "2", "007", "1,5", "1.000", "NA", "Total", "TRUE", '"', "inf", "1e999", "9" * 25]
) | st.text(max_size=3)


@QUICK
@given(st.lists(st.lists(CELLS, min_size=1, max_size=4), max_size=7), st.sampled_from(",;\t"), st.booleans())
def test_arbitrary_tables(read, rows, separator, even):
    rows = [(row * 3)[:3] for row in rows] if even else rows
    with suppress(OutofError):
        table = read("\n".join(map(separator.join, rows)))
        assert table.columns.is_unique
        assert table.index.is_monotonic_increasing
        design_matrix("~ .", table)


@QUICK
@given(
    st.binary(max_size=60),
    st.sampled_from(["csv", "xlsx", "ods", "parquet", "h5ad", "gz", "zip", "xz", "dta"]),
)
def test_arbitrary_bytes(read, content, suffix):
    with suppress(OutofError):
        assert len(read(content, f"any.{suffix}")) > 0
