"""Lineages: each among all the cells, and each type within its own."""

import json

import anndata
import numpy as np
import pandas as pd
import pytest
from many.studies import cell_table, census, long_table

import outof
from outof.cli import main

COUNTS, SAMPLES = census(1, "aaaaaabbbbbb", {0: 3, 1: 3, 2: 3, 5: 4}, spread=0.15)
LINEAGE = pd.Series(list("TTTMMMMB"), COUNTS.columns, name="lineage")
LONG = long_table(COUNTS, SAMPLES).join(LINEAGE, on="kind")
BY_CELL = {"sample": "sample", "cell_type": "kind"}


def wide(lineage=LINEAGE, counts=COUNTS, samples=SAMPLES, **arguments):
    return outof.abundance(counts, "~ x", samples=samples, lineage=lineage, **arguments)


def test_a_lineage_that_moves_as_one_is_told_from_a_change_within_one():
    result, plain = wide(), wide(None)
    sums = COUNTS.T.groupby(LINEAGE, sort=False).sum().T
    pd.testing.assert_frame_equal(result.lineages, wide(None, sums).table)
    pd.testing.assert_frame_equal(result.table[plain.table.columns], plain.table)
    assert result.lineages.loc["T", "q_value"] < 0.001
    within = result.table.filter(like="within_")
    assert (within["within_q_value"][:3] > 0.05).all()
    assert within.loc["t5", "within_lower"] < np.log(4) < within.loc["t5", "within_upper"]
    assert within.loc["t7"].isna().all()
    assert plain.lineages is plain.lineage_contrasts is None


@pytest.mark.parametrize(
    "call",
    [
        lambda: wide(LINEAGE.to_dict() | {"absent": "T"}),
        lambda: wide({name: list(types) for name, types in LINEAGE.groupby(LINEAGE).groups.items()}),
        lambda: outof.abundance(LONG, "~ x", lineage="lineage", **BY_CELL),
        lambda: outof.abundance(
            cell_table(COUNTS, SAMPLES).join(LINEAGE, on="kind"), "~ x", lineage="lineage", **BY_CELL
        ),
        lambda: outof.abundance(
            anndata.AnnData(COUNTS, SAMPLES, LINEAGE.to_frame()), "~ x", lineage="lineage"
        ),
    ],
)
def test_every_way_to_give_lineages_agrees(call):
    found, expected = call(), wide()
    pd.testing.assert_frame_equal(found.lineages, expected.lineages)
    pd.testing.assert_frame_equal(found.table, expected.table, check_names=False)


def test_contrasts_have_the_tests_within_and_a_sample_may_lack_a_lineage():
    counts = COUNTS.copy()
    counts.iloc[0, 3:7] = 0
    result = wide(counts=counts, samples=SAMPLES.assign(x=list("aaabbbcccccc")), contrasts="control")
    assert result.lineage_contrasts.loc["T", "contrast"].tolist() == ["b - a", "c - a"]
    assert (result.contrasts.loc["t5", "within_q_value"] < 0.01).tolist() == [False, True]
    assert result.contrasts.loc["t7", "within_p_value"].isna().all()
    assert "Within, contrasts" in result.summary()


@pytest.mark.parametrize(
    ("lineage", "message"),
    [
        (LINEAGE[:-1], "no lineage for t7"),
        (LINEAGE.mask(LINEAGE == "B"), "no lineage for t7"),
        ({"T": list(COUNTS), "B": ["t7"]}, "t7 is in two lineages, T and B"),
        (dict.fromkeys(COUNTS, "T"), "one lineage"),
        (list(LINEAGE), "not a list"),
        ("lineage", "no place for one"),
    ],
)
def test_refusals(lineage, message):
    with pytest.raises(outof.OutofError, match=message):
        wide(lineage)


def test_the_command_takes_a_column_or_a_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    LONG.to_csv("long.csv", index=False), SAMPLES.to_csv("samples.csv"), COUNTS.to_csv("wide.csv")
    LINEAGE.rename_axis("type").to_csv("lineages.csv")
    COUNTS.T.join(LINEAGE).rename_axis("type").to_csv("turned.csv")
    for arguments in (
        "long.csv --sample sample --cell-type kind --lineage lineage",
        "wide.csv --samples samples.csv --lineage lineages.csv",
        "wide.csv --samples samples.csv --lineage turned.csv",
        "turned.csv --samples samples.csv --transpose --lineage lineage",
    ):
        file, *options = arguments.split()
        assert main(["abundance", file, "~ x", *options, "--table", "lineages", "--format", "json"]) == 0
        printed = pd.DataFrame(json.loads(capsys.readouterr().out)["lineages"]).set_index("lineage")
        pd.testing.assert_series_equal(printed["p_value"], wide().lineages["p_value"])
    assert main(["abundance", "wide.csv", "~ x", "--table", "lineages"]) == 2
    assert "needs --lineage" in capsys.readouterr().err
