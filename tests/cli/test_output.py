"""JSON and CSV output."""

import csv
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outof.cli.output import as_csv, as_json, as_text

TABLE = pd.DataFrame(
    {"estimate": [np.inf, -np.inf, np.nan, -0.1], "rows": [1, 2, 3, 4], "ok": [True, False, True, True]},
    pd.Index(["a", "b", None, "é"], name="term"),
)


def test_json_is_strict():
    records = json.loads(as_json({"fixef": TABLE}), parse_constant=pytest.fail)["fixef"]
    assert records[0] == {"term": "a", "estimate": "Infinity", "rows": 1, "ok": True}
    assert [record["estimate"] for record in records[1:]] == ["-Infinity", None, -0.1]
    assert as_json({"fixef": TABLE}).isascii()


def test_csv_reads_back():
    read = pd.read_csv(io.StringIO(as_csv({"fixef": TABLE})))
    pd.testing.assert_frame_equal(read.drop(columns="term"), TABLE.reset_index(drop=True))


def test_several_tables_make_one_rectangle():
    other = pd.DataFrame({"table": ["oak"], "rows": [7]})
    read = pd.read_csv(io.StringIO(as_csv({"first": TABLE, "second": other})))
    assert read["table_"].tolist() == [*["first"] * 4, "second"]
    assert read.loc[4, ["table", "rows"]].tolist() == ["oak", 7]


def test_columns_of_one_name_are_all_kept():
    table = pd.DataFrame([[1, 2]], pd.Index([0], name="x"), ["x", "x"])
    assert json.loads(as_json({"t": table}))["t"] == [{"x": 0, "x_": 1, "x__": 2}]


@settings(derandomize=True, deadline=None)
@given(st.text('=+-@ \t\r\n\x1b";,aé', min_size=1))
def test_text_stays_text(text):
    table = pd.DataFrame({text: [text]})
    (header,), (cell,) = csv.reader(io.StringIO(as_csv({"t": table})))
    assert header == cell
    assert cell.isprintable()
    assert not cell.lstrip().startswith(tuple("=+-@"))
    assert json.loads(as_json({"t": table}))["t"] == [{text: text}]
    assert as_text({"t": table}).replace("\n", "", 1).isprintable()


def test_round_numbers_keep_their_digits():
    table = pd.DataFrame({"year": [2020.25, 2021.0], "se": [1 / 3, 2 / 3]})
    assert as_text({"t": table}).split() == ["year", "se", "2020.25", "0.3333", "2021", "0.6667"]


def test_columns_line_up_in_any_script():
    table = pd.DataFrame({"g": ["試験", "e\u0301", "a\u200cb"], "n": [1, 2, 3]})
    assert as_text({"t": table}).split("\n") == ["g     n", "試験  1", "e\u0301     2", "a\u200cb    3"]


FULL_DISK = """
import io, os, sys
from outof.cli import main

class Full(io.FileIO):
    def write(self, content):
        if not os.path.samestat(os.fstat(self.fileno()), os.stat(os.devnull)):
            raise OSError(28, "No space left on device")
        return len(content)

setattr(sys, sys.argv[1], io.TextIOWrapper(io.BufferedWriter(Full("log", "w"))))
sys.exit(main(["screen", "counts.csv", "cbind(y, n - y) ~ 1"]))
"""


@pytest.mark.parametrize(("stream", "status"), [("stderr", 0), ("stdout", 2)])
def test_a_full_disk_stops_the_output_with_one_message_and_a_log_with_none(tmp_path, stream, status):
    (tmp_path / "counts.csv").write_text("y,n\n1,9\n4,9\n,9\n2,9\n")  # the gap gives a warning
    done = subprocess.run(
        [sys.executable, "-c", FULL_DISK, stream], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == status
    if stream == "stdout":
        assert done.stderr.startswith("warning:")
        assert done.stderr.endswith("No space left on device. Send it elsewhere.\n")
    else:
        assert "Left out: 1 row" in done.stdout
