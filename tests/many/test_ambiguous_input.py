import pandas as pd
import pytest

import outof

LONG = {"sample": "donor", "cell_type": "cell_type", "progress": False}


@pytest.mark.parametrize("name", ["cells", "seen"])
def test_a_long_table_with_repeated_pairs_is_not_read_as_cells(name):
    table = outof.datasets.load("cell_counts").rename(columns={"cells": name})
    merged = table.replace({"cell_type": {"CD4 T": "T", "CD8 T": "T"}})
    with pytest.raises(outof.OutofError, match=f"count='{name}'"):
        outof.abundance(merged, "~ condition", **LONG)
    assert (
        outof.abundance(merged, "~ condition", count=name, **LONG).counts.to_numpy().sum()
        == table[name].sum()
    )


def test_samples_under_other_names_are_not_paired_by_position():
    counts = pd.DataFrame({"B": [5, 9, 4, 7], "T": [30, 20, 25, 28]}, index=["D1", "D2", "D3", "D4"])
    samples = pd.DataFrame({"donor": ["d4", "d3", "d2", "d1"], "arm": list("bbaa")})
    with pytest.raises(outof.OutofError, match="same names"):
        outof.abundance(counts, "~ arm", samples=samples)


@pytest.mark.parametrize("layout", ["y of n", "total", "total in samples", "margin"])
def test_a_samples_total_is_its_n_and_never_a_count(layout):
    table = outof.datasets.load("cell_counts")
    whole = outof.abundance(table, "~ condition", **LONG)
    table["total"] = table.groupby("donor")["cells"].transform("sum")
    totals = whole.counts.sum(axis=1)
    data, arguments = {
        "y of n": (table.rename(columns={"cells": "y", "total": "n"}), LONG),
        "total": (table.query("cell_type in ['B', 'NK']"), LONG),
        "total in samples": (whole.counts[["B", "NK"]], {"samples": whole.samples.assign(total=totals)}),
        "margin": (whole.counts.assign(All=totals), {"samples": whole.samples}),
    }[layout]
    found = outof.abundance(data, "~ condition", **arguments).table
    assert "All" not in found.index
    assert found.loc["B", "estimate"] == pytest.approx(whole.table.loc["B", "estimate"], abs=0.01)
