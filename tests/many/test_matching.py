"""Counts, trials and samples are joined by name: the right result, or a refusal that names the cause."""

import json

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from many.studies import outcomes, two_groups
from scipy import sparse

import outof
from outof.cli import main

Y, N = outcomes(1, count=5, effect=1.0)
GROUPS = two_groups(4)
NAMES, SITES = [f"s{k}" for k in range(8)], list("vwxyz".upper())
SHUFFLE = [5, 2, 7, 3, 1, 6, 4, 0]


def estimates(y, n, samples):
    return outof.fit_many(y, n, "~ x", samples).table["estimate"]


def shares(data, **arguments):
    return outof.abundance(data, "~ x", **arguments).table["estimate"]


@pytest.fixture(scope="module")
def right():
    return estimates(Y, N, GROUPS).to_numpy()


@pytest.fixture(scope="module")
def right_shares():
    return shares(Y, samples=GROUPS).to_numpy()


def labelled(values, names=NAMES, name=None):
    return pd.DataFrame(values, pd.Index(names, name=name), SITES)


def as_anndata(frame, wrap=np.asarray):
    rows, columns = (pd.DataFrame(index=axis.astype(str)) for axis in frame.axes)
    return anndata.AnnData(wrap(frame.to_numpy()), rows, columns)


def as_xarray(frame, wrap=np.asarray):
    return xr.DataArray(wrap(frame.to_numpy()), {"sample": frame.index.to_numpy(), "site": list(frame)})


def as_polars(frame):
    return pl.DataFrame(frame.rename(columns=str).rename_axis("sample").reset_index().to_dict("list"))


CONTAINERS = {
    "pandas": lambda frame: frame,
    "pandas with an id column": lambda frame: frame.rename_axis("sample").reset_index(),
    "pandas, nullable": lambda frame: frame.convert_dtypes(),
    "polars": as_polars,
    "anndata": as_anndata,
    "sparse anndata": lambda frame: as_anndata(frame, sparse.csr_matrix),
    "xarray": as_xarray,
    "dask in xarray": lambda frame: as_xarray(frame, da.from_array),
}
SAMPLE_TABLES = (
    lambda frame: frame,
    lambda frame: frame.rename_axis("sample").reset_index(),
    lambda frame: frame.rename_axis("tube").reset_index().assign(run=[3, 1, 4, 8, 5, 2, 6, 7]),
    as_polars,
    lambda frame: anndata.AnnData(obs=frame.rename(index=str)),
)
LABELLINGS = (NAMES, range(101, 109), range(1, 9), [f"{k:03}" for k in range(8)], np.arange(8) * 7.0 + 20)


@pytest.mark.parametrize("container", CONTAINERS)
def test_shuffled_and_relabelled_inputs_give_the_same_result_or_a_refusal(container, right, right_shares):
    rng, wrap, answered = np.random.default_rng(len(container)), CONTAINERS[container], 0

    def pick(choices):
        return choices[rng.integers(len(choices))]

    def shuffled(frame):
        return frame.iloc[rng.permutation(len(frame)), rng.permutation(frame.shape[1])]

    for _ in range(20):
        names, sites = rng.permutation(pick(LABELLINGS)), rng.permutation(pick((SITES, range(11, 16))))
        y, n = (shuffled(pd.DataFrame(part, names, sites)) for part in (Y, N))
        samples = pick(SAMPLE_TABLES)(shuffled(GROUPS.set_axis(names)))
        try:
            found = estimates(wrap(y), pick([*CONTAINERS.values()])(n), samples)
            found_shares = shares(wrap(y), samples=samples)
        except outof.OutofError as error:
            assert "both 'tube' and 'run'" in str(error)
            continue
        answered += 1
        np.testing.assert_allclose(found.rename(str)[sites.astype(str)], right, atol=1e-6)
        np.testing.assert_allclose(found_shares.rename(str)[sites.astype(str)], right_shares, atol=1e-6)
    assert answered > 15


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(("names", "slip"), [(NAMES, "S7"), (range(101, 109), 118), (range(101, 109), 101)])
def test_a_slip_in_any_input_is_refused_by_name(container, names, slip):
    wrap, wrong = CONTAINERS[container], [*names[:7], slip]
    for y, n, s in ((wrong, names, names), (names, wrong, names), (names, names, wrong)):
        with pytest.raises(outof.OutofError, match=rf"\b({names[7]}|{slip})\b"):
            estimates(wrap(labelled(Y, y)), wrap(labelled(N, n)), GROUPS.set_axis(s).iloc[SHUFFLE])


@pytest.mark.parametrize(
    ("names", "samples"),
    [
        (range(101, 109), GROUPS.set_axis(range(201, 209))),
        (range(101, 109), GROUPS.assign(id=range(201, 209))),
        (range(101, 109), GROUPS.assign(tag=[f"M{k}" for k in range(108, 100, -1)])),
        ([f"X{k}" for k in range(101, 109)], GROUPS.assign(tag=range(108, 100, -1))),
        ([f"{k:02}" for k in range(1, 9)], GROUPS.assign(tag=range(8, 0, -1))),
        ([f"{k}_L001" for k in range(101, 109)], GROUPS.assign(tag=range(108, 100, -1))),
        (NAMES, GROUPS.set_axis([name.upper() for name in NAMES])),
        (NAMES, GROUPS.set_axis(range(108, 100, -1))),
        (pd.date_range("2024-05-01", periods=8), GROUPS.assign(day=pd.date_range("2025-05-01", periods=8))),
    ],
)
def test_other_names_are_never_paired_by_position(names, samples):
    with pytest.raises(outof.OutofError, match="Use the same names in both"):
        estimates(labelled(Y, names), N, samples)


def test_outcomes_under_other_names_are_refused():
    with pytest.raises(outof.OutofError, match="trials lacks the outcomes Z, and has z instead"):
        estimates(labelled(Y), labelled(N).rename(columns={"Z": "z"}), GROUPS)


def test_position_is_used_when_one_side_has_no_labels(right):
    for y, n, samples in (
        (Y, labelled(N), GROUPS),
        (labelled(Y), N, GROUPS.assign(day=range(8))),
        (labelled(Y, range(101, 109)), pd.DataFrame(N), GROUPS),
        (pd.DataFrame(Y), N, GROUPS.set_axis(range(0, 16, 2))),
        (anndata.AnnData(Y), labelled(N), GROUPS.set_axis(NAMES)),
        (xr.DataArray(Y, dims=("a", "b")), xr.DataArray(N.T, dims=("b", "a")), GROUPS.set_axis(NAMES)),
        (pl.DataFrame(Y), labelled(N), GROUPS),
    ):
        np.testing.assert_allclose(estimates(y, n, samples), right)


def test_a_table_sorted_after_it_was_split_is_put_back(right):
    np.testing.assert_allclose(estimates(pd.DataFrame(Y), N, GROUPS.iloc[SHUFFLE]), right)


def test_unlabelled_counts_take_their_names_from_the_samples(right):
    np.testing.assert_allclose(estimates(Y, labelled(N).iloc[SHUFFLE], GROUPS.assign(tube=NAMES)), right)


def test_the_name_of_the_index_picks_among_columns_of_ids(right):
    samples = GROUPS.assign(run=SHUFFLE, mouse=range(8)).iloc[::-1].reset_index(drop=True)
    samples[["run", "mouse"]] += 1
    np.testing.assert_allclose(estimates(labelled(Y, range(1, 9), "mouse"), N, samples), right)
    with pytest.raises(outof.OutofError, match="both 'run' and 'mouse'"):
        estimates(labelled(Y, range(1, 9)), N, samples)


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("in_files", [False, True])
def test_row_numbers_never_win_over_a_column_of_ids(first, in_files, right, tmp_path):
    def saved(table):
        table.to_csv(tmp_path / "table.csv")
        return outof.read_table(tmp_path / "table.csv") if in_files else table

    rows = np.arange(8) + first
    samples = saved(GROUPS.assign(mouse=rows).iloc[SHUFFLE].set_axis(rows))
    np.testing.assert_allclose(estimates(saved(labelled(Y, rows)[::-1]), N[::-1], samples), right)
    with pytest.raises(outof.OutofError, match=r"rename_axis\('mouse'\)"):  # both may be row numbers
        estimates(saved(labelled(Y, rows)), N, samples)


def test_named_counts_are_paired_in_order_aloud():
    with pytest.warns(outof.OutofWarning, match="taken to be s0, s1, s2"):
        estimates(labelled(Y), N, GROUPS)


@pytest.mark.parametrize("position", [0, 5])
def test_a_column_that_holds_the_index_of_the_samples_is_no_outcome(position):
    counts = pd.DataFrame(Y, columns=SITES)
    counts.insert(position, "tube", range(11, 19))
    with pytest.raises(outof.OutofError, match="same numbers as the index"):
        shares(counts, samples=GROUPS.set_axis(range(11, 19)).iloc[SHUFFLE])


def test_a_column_of_numbered_ids_is_never_an_outcome(right):
    samples = GROUPS.assign(tube=range(11, 19)).iloc[SHUFFLE].reset_index(drop=True)
    np.testing.assert_allclose(estimates(pd.DataFrame(Y).assign(tube=range(11, 19)), N, samples), right)
    with pytest.raises(outof.OutofError, match="same numbers as 'tube'"):
        estimates(labelled(Y, range(11, 19), "vial").reset_index(), N, samples)


def test_the_samples_of_a_long_table_need_names_if_sorting_moves_them():
    long = labelled(Y, [f"s{k}" for k in range(5, 13)], "tube").reset_index().melt("tube", value_name="cells")
    with pytest.raises(outof.OutofError, match="Give it a column 'tube'"):
        shares(long, sample="tube", cell_type="variable", samples=GROUPS)


def test_samples_named_by_two_columns(right):
    names = pd.MultiIndex.from_product([list("pqrs"), [1, 2]], names=["plot", "visit"])
    samples = GROUPS.set_axis(names).iloc[SHUFFLE]
    for table in (samples, samples.reset_index(), samples.swaplevel()):
        np.testing.assert_allclose(estimates(pd.DataFrame(Y, names), N, table), right)


def test_a_sample_with_no_counts_is_left_out_aloud():
    with pytest.warns(outof.OutofWarning, match="no counts: s7"):
        estimates(labelled(Y)[:7], N[:7], GROUPS.set_axis(NAMES))


def test_an_anndata_of_samples_by_types(right_shares, tmp_path, capsys):
    data = as_anndata(labelled(Y))
    data.obs = GROUPS.assign(age=range(30, 38), total_reads=5).set_axis(NAMES)
    np.testing.assert_allclose(shares(data), right_shares)
    data.write_h5ad(tmp_path / "types.h5ad")
    np.testing.assert_allclose(printed(capsys, "abundance", tmp_path / "types.h5ad", "~ x"), right_shares)
    numbered = anndata.AnnData(Y, {"mouse": NAMES})
    samples = GROUPS.assign(mouse=NAMES).iloc[SHUFFLE].reset_index(drop=True)
    np.testing.assert_allclose(shares(numbered, samples=samples), right_shares)


@pytest.mark.parametrize("column", ["cell_type", "sample", "leiden"])
def test_an_anndata_of_cells_by_genes_is_not_taken_for_samples(column):
    with pytest.raises(outof.OutofError, match="sample= and cell_type="):
        shares(anndata.AnnData(Y, GROUPS.assign(**{column: list("pq") * 4}).rename(index=str)))


DATA = GROUPS.assign(y=Y[:, 0], n=N[:, 0], plot=NAMES)


def slope(data, **arguments):
    return outof.fit("y ~ x", data, "binomial", **arguments).fixef()["estimate"].iloc[1]


def test_a_series_of_trials_or_weights_is_matched():
    by_plot = DATA.set_index("plot")
    for data, n in (
        (DATA, DATA["n"].iloc[SHUFFLE]),
        (DATA.iloc[SHUFFLE], DATA["n"]),
        (DATA[1:], DATA["n"]),
        (by_plot, by_plot["n"].iloc[SHUFFLE]),
        (by_plot, DATA["n"]),
        (DATA, by_plot["n"].iloc[SHUFFLE]),
        (DATA, xr.DataArray(by_plot["n"].iloc[SHUFFLE])),
        (pl.DataFrame(DATA.to_dict("list")), by_plot["n"].iloc[SHUFFLE]),
    ):
        assert slope(data, trials=n, weights=n) == pytest.approx(slope(data, trials="n", weights="n"))


@pytest.mark.parametrize(
    ("data", "index"),
    [
        (DATA.set_index("plot"), [*NAMES[:7], "S7"]),
        (DATA, [*NAMES[:7], "S7"]),
        (DATA, [17, 6, 5, 4, 3, 2, 1, 0]),
        (DATA.set_axis(range(100, 108)), range(200, 208)),
    ],
)
def test_a_series_with_other_labels_is_refused(data, index):
    n = DATA["n"].set_axis(index)
    with pytest.raises(outof.OutofError, match="trials lacks the rows"):
        slope(data, trials=n)
    with pytest.raises(outof.OutofError, match="weights lacks the rows"):
        slope(data, trials="n", weights=n)
    with pytest.raises(outof.OutofError, match="trials lacks the rows"):
        outof.inla({"response": "y", "fixed": ["1", "x"]}, "binomial", data, Ntrials=n)


def printed(capsys, *arguments):
    assert main([*map(str, arguments), "--format", "json"]) == 0, capsys.readouterr().err
    rows = json.loads(capsys.readouterr().out)["outcomes"]
    return [row["estimate"] for row in sorted(rows, key=lambda row: str(next(iter(row.values()))))]


@pytest.mark.parametrize("names", [NAMES, range(2, 10), range(20240001, 20240009), LABELLINGS[3]])
@pytest.mark.parametrize("header", ["sample", "mouse", "tube", None])
def test_files_are_matched_by_name(names, header, right, right_shares, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    y, n = (labelled(part, names, header) for part in (Y, N))
    samples = GROUPS.assign(site="north").set_axis(y.index).iloc[SHUFFLE]
    y.to_csv("y.csv"), n.iloc[::-1, ::-1].to_csv("n.csv"), samples.to_csv("s.csv")
    given = ["~ x", "--samples", "s.csv"]
    np.testing.assert_allclose(printed(capsys, "many", "y.csv", *given, "--trials", "n.csv"), right)
    np.testing.assert_allclose(printed(capsys, "abundance", "y.csv", *given), right_shares)
    y.T.to_csv("y.csv", index_label="site"), n.iloc[::-1, ::-1].T.to_csv("n.csv", index_label="site")
    found = printed(capsys, "many", "y.csv", *given, "--trials", "n.csv", "--transpose")
    np.testing.assert_allclose(found, right)


def test_the_row_numbers_that_r_writes_are_neither_ids_nor_counts(right_shares, tmp_path, capsys):
    tables = labelled(Y, name="tube"), GROUPS.set_axis(pd.Index(NAMES, name="tube")).iloc[SHUFFLE]
    for table, file in zip(tables, ("y.csv", "s.csv"), strict=True):
        table.reset_index().set_axis(range(1, 9)).to_csv(tmp_path / file)
    found = printed(capsys, "abundance", tmp_path / "y.csv", "~ x", "--samples", tmp_path / "s.csv")
    np.testing.assert_allclose(found, right_shares)


@pytest.mark.parametrize(
    "names", [[f"{k}E1" for k in range(1, 9)], [f"{k}.10" for k in range(1, 9)], range(1, 9)]
)
def test_ids_that_look_like_numbers_are_found_anywhere(names, right, tmp_path, capsys):
    y, n, s = (tmp_path / f"{name}.csv" for name in "yns")
    labelled(Y, names).T.to_csv(y), labelled(N, names).T.to_csv(n)
    GROUPS.assign(well=names).iloc[SHUFFLE].to_csv(s, index=False)
    found = printed(capsys, "many", y, "~ x", "--samples", s, "--trials", n, "--transpose")
    np.testing.assert_allclose(found, right)


def test_remarks_are_no_outcome_but_counts_with_commas_are_never_passed_over(right, tmp_path, capsys):
    table = labelled(Y, name="tube").assign(x=GROUPS["x"].to_numpy(), remark=["late", ""] * 4)
    table.to_csv(tmp_path / "y.csv"), labelled(N, name="tube").to_csv(tmp_path / "n.csv")
    found = printed(capsys, "many", tmp_path / "y.csv", "~ x", "--trials", tmp_path / "n.csv")
    np.testing.assert_allclose(found, right)
    with pytest.raises(outof.OutofError, match="row s0 has V = 1,200"):
        shares(table.assign(V=[f"1,20{k}" for k in range(8)]))


@pytest.mark.parametrize("command", [["abundance"], ["many", "--trials", "total"]])
@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize(
    ("column", "cell"),
    [("V", "12a"), ("W", "2.5"), ("W", "-1"), ("x", ""), ("total", "many"), ("total", "3")],
)
def test_a_bad_cell_is_named_by_its_row(command, apart, column, cell, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = GROUPS.set_axis(NAMES).assign(total=900).join(labelled(Y)).rename_axis("sample").astype(object)
    table.loc["s3", column] = cell
    table[SITES if apart else table.columns].to_csv("y.csv")
    table[["x", "total"]].iloc[SHUFFLE].to_csv("s.csv")  # s3 is in row 5 of both
    main([command[0], "y.csv", "~ x", *command[1:], *["--samples", "s.csv"] * apart])
    assert "row 5" in " ".join("".join(capsys.readouterr()).split())


def test_a_bad_cell_of_an_outcome_in_a_row_is_named_by_that_row(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    GROUPS.assign(sample=NAMES).to_csv("s.csv", index=False)
    for cell in ("?", 1000):
        y = labelled(Y).T.astype(object).rename_axis("site")
        y.loc["X", "s6"] = cell
        y.to_csv("y.csv"), y.add_prefix("y_").join(labelled(N).T.add_prefix("n_")).to_csv("both.csv")
        for layout in (["y.csv", "--transpose", "--trials", "90"], ["both.csv", "--prefixes", "y_", "n_"]):
            main(["many", layout[0], "~ x", "--samples", "s.csv", *layout[1:]])
            assert "row 4" in " ".join("".join(capsys.readouterr()).split())
