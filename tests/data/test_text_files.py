"""Encodings, dialects and layouts of text files, and the formats beside them."""

import itertools
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest

from outof import OutofError, datasets, read_table

PLOTS = {
    "site": ["north field", "south field", "lab"],
    "dose": [0.5, 10, 2],
    "y": [3, 14, 6],
    "n": [25, 25, 25],
}


@pytest.fixture
def read(tmp_path):
    def read(text, name="table.txt", encoding="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_table(tmp_path / name, **options)

    return read


WESTERN = ["São João", "Maçã", "5 µM", "37 °C", "Ærø", "l’été", "Œuf"]
ANY_SCRIPT = ["ΔluxS", "β", "Łódź", "対照", "대조군", "контроль", "≥5"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_small_files_read_as_written(read, encoding):
    labels = WESTERN if encoding == "cp1252" else WESTERN + ANY_SCRIPT
    for label, separator in itertools.product(labels, ",;\t"):
        text = f"g,y,n\n{label},3,30\nWT,4,30\n".replace(",", separator)
        assert read(text, encoding=encoding)["g"].tolist() == [label, "WT"]


def test_one_accent_far_down(read):
    assert read("g,y\n" + "a,1\n" * 100_000 + "é,2\n", encoding="cp1252")["g"].iloc[-1] == "é"


LAYOUTS = {
    "aligned left": "site         dose  y   n\nnorth field  0.5   3   25\nsouth field  10    14  25\n"
    "lab          2     6   25\n",
    "aligned right": pd.DataFrame(PLOTS).to_string(index=False),
    "spaces and quotes": 'site dose y n\n"north field"  0.5 3 25 \n "south field" 10 14 25\nlab 2 6 25\n',
    "aligned, with a title": "Seeds sown in May\n\n"
    + pd.DataFrame(PLOTS).to_string(index=False)
    + "\n\nBy us\n",
    "single quotes": "'site','dose','y','n'\n'north field',0.5,3,25\n'south field',10,14,25\n'lab',2,6,25\n",
    "fenced": "```csv\n" + pd.DataFrame(PLOTS).to_csv(index=False) + "```\nThat is all\n",
    "fenced and aligned": "~~~\n" + pd.DataFrame(PLOTS).to_string(index=False) + "\n~~~",
    "markdown": "| site | dose | y | n |\n|:--|--:|---|---|\n| north field | 0.5 | 3 | 25 |\n"
    "| south field | 10 | 14 | 25 |\n| lab | 2 | 6 | 25 |\n",
    "wide title": "Seeds, cress, May, 2024\n\n" + pd.DataFrame(PLOTS).to_csv(index=False),
    "short title": "Seeds, cress, 2024\n" + pd.DataFrame(PLOTS).to_csv(index=False),
    "wide title, close above": "Seeds, cress, May, 2024\n" + pd.DataFrame(PLOTS).to_csv(index=False),
    "qiime": pd.DataFrame(PLOTS)
    .to_csv(index=False)
    .replace("n\n", "n\n#q2:types,numeric,numeric,numeric\n", 1),
    "note with a comma": pd.DataFrame(PLOTS).to_csv(index=False) + "\nSource: Smith, 2024\n",
    "long blank row": pd.DataFrame(PLOTS).to_csv(index=False).replace("n\n", "n\n,,,,,,,\n", 1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(read, layout):
    assert read(LAYOUTS[layout]).to_dict("list") == PLOTS


@pytest.mark.parametrize("title", ["", "Samples\n", "Samples,\n", "Samples, in May\n", "Samples,May\n\n"])
@pytest.mark.parametrize("name", ["sample", None])
@pytest.mark.parametrize(
    "cells", [list("baba"), ["control", "treatment"] * 2, ["control", *"aaa"], [0.5, 2, 7, 1]], ids=str
)
def test_a_table_of_two_columns_keeps_its_header(read, title, name, cells):
    sheet = pd.DataFrame({"treatment": cells}, pd.Index(["s5", "s2", "s7", "s10"], name=name))
    found = read(title + sheet.to_csv())
    assert found.to_dict("list") == {name or "column 1": list(sheet.index), "treatment": cells}


@pytest.mark.parametrize("header", ["id,,g", ",,g", "id,g,"])
def test_names_with_a_gap_above_text(read, header):
    assert read(header + "\ns1,u,a\ns2,v,b\ns3,u,a\n").iloc[:, 0].tolist() == ["s1", "s2", "s3"]


@pytest.mark.parametrize("text", ["s1,5,25\ns2,6,25\n", "s1,ctl\ns2,ctl\ns3,drug\n"])
def test_a_first_sample_is_not_taken_for_the_header(read, text):
    with pytest.raises(OutofError, match="row 1 holds values"):
        read(text)


def test_one_column_with_some_names_of_two_words(read):
    sites = ["lab", "barn", "north field", "pond", "south field", "yard"]
    assert read("\n".join(["site", *sites])).to_dict("list") == {"site": sites}


def test_words_aligned_on_the_right_stay_in_their_column(read):
    table = pd.DataFrame(
        {"g": ["wild", "lab", "wild"], "note": ["It has no roots", "dry", "wet"], "y": [3, 1, 9]}
    )
    assert read(table.to_string(index=False)).to_dict("list") == table.to_dict("list")


def test_an_empty_cell_among_aligned_columns_stays_in_its_column(read):
    table = read("g  dose  y   n\na        3  25\nb   0.5  4  25\n")
    np.testing.assert_array_equal(table[["dose", "y", "n"]], [[np.nan, 3, 25], [0.5, 4, 25]])


@pytest.mark.parametrize("rows", ["a  1        3\nb  2        4\n", "a        1  3\nb        2  4\n"])
def test_a_name_of_two_words_above_a_rule(read, rows):
    table = read("g  dose mg  y\n-------------\n" + rows)
    assert table.to_dict("list") == {"g": ["a", "b"], "dose mg": [1, 2], "y": [3, 4]}


def test_a_short_row_among_single_spaces_is_refused(read):
    with pytest.raises(OutofError, match="row 3 has 3 fields"):
        read("g dose y n\na 1 3 25\nb 4 25\nc 2 5 25\n")


@pytest.mark.parametrize("separator", [" ", "\t", ",", ";"])
@pytest.mark.parametrize("quoting", [0, 2], ids=["bare", "quoted"])
@pytest.mark.parametrize("columns", [list(PLOTS), ["y"]])
def test_the_header_of_write_table_is_one_field_short(read, separator, quoting, columns):
    table = pd.DataFrame(PLOTS, index=["s1", "s2", "s3"])[columns]
    found = read(table.to_csv(sep=separator, index_label=False, quoting=quoting))
    assert found.to_dict("list") == {"column 1": ["s1", "s2", "s3"], **table.to_dict("list")}


def test_write_table_escapes_quotes_with_a_backslash(read):
    assert read('"pot" "y"\n"1" "4\\" clay" 3\n"2" "6\\" clay" 5\n')["pot"].tolist() == ['4" clay', '6" clay']


def test_decimal_commas_in_every_row_are_no_row_names(read):
    with pytest.raises(OutofError, match="row 2 has 4 fields"):
        read("x,y,n\n0,5,3,25\n0,7,4,25\n")


def test_random_tables_in_every_dialect(read):
    generator = np.random.default_rng(0)
    words = ["a", "wild type", "x, y", "p;q", "O'Brien", "5' end", 'say "no"', "a|b", "é"]
    for separator, decimal in [(",", "."), (";", ","), (";", "."), ("\t", ","), ("|", "."), (" ", ".")] * 10:
        rows = generator.integers(2, 12)
        table = pd.DataFrame(
            {"g": generator.choice(words, rows), "x": generator.random(rows).round(2) + 0.125, "n": 25}
        ).round(3)
        found = read(table.to_csv(sep=separator, decimal=decimal, index=False))
        assert found.to_dict("list") == table.to_dict("list")


def test_a_plain_file_is_spared_the_slow_import():
    code = f"import sys, outof; outof.read_table({str(datasets.path('cbpp'))!r}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert {"pandas", "clevercsv", "ftfy"} & set(modules) == {"pandas"}


def test_an_archive_from_macos(tmp_path):
    with zipfile.ZipFile(tmp_path / "plots.zip", "w") as archive:
        archive.writestr("data/plots.csv", pd.DataFrame(PLOTS).to_csv(index=False))
        for name in ("data/", "data/.DS_Store", "__MACOSX/data/._plots.csv"):
            archive.writestr(name, b"")
    assert read_table(tmp_path / "plots.zip").to_dict("list") == PLOTS
    with zipfile.ZipFile(tmp_path / "plots.zip", "a") as archive:
        archive.writestr("more.csv", "y,n\n1,2\n")
    with pytest.raises(OutofError, match=r"holds data/plots\.csv, more\.csv"):
        read_table(tmp_path / "plots.zip")


@pytest.mark.parametrize("suffix", ["csv.gz", "zip", "tsv.bz2", "csv.xz"])
def test_compressed_text(tmp_path, suffix):
    path = tmp_path / f"plots.{suffix}"
    pd.DataFrame(PLOTS).to_csv(path, sep=";", decimal=",", index=False)
    assert read_table(path).to_dict("list") == PLOTS
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(OutofError, match="cannot be unpacked"):
        read_table(path)


def test_stata_keeps_doses_and_the_order_of_labels(tmp_path):
    arm = pd.Categorical(["placebo", "drug"], ["placebo", "drug"])
    table = pd.DataFrame({"arm": arm, "dose": np.float32([0.1, 0.3]), "y": np.int8([90, 100])})
    table.to_stata(tmp_path / "trial.dta", write_index=False)
    found = read_table(tmp_path / "trial.dta")
    assert found["arm"].cat.categories.tolist() == ["placebo", "drug"]
    assert (found["dose"].tolist(), (2 * found["y"]).tolist()) == ([0.1, 0.3], [180, 200])


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("a.rds", "R data"),
        ("a.RData", "R data"),
        ("a.sav", "SPSS"),
        ("a.biom", "BIOM"),
        ("a.biom.gz", "BIOM"),
    ],
)
def test_a_format_that_is_not_read_is_named(read, name, words):
    with pytest.raises(OutofError, match=f"it is an? {words} file"):
        read("{}", name)
