"""Ids that look like numbers, dates, and totals rows."""

import pickle

import numpy as np
import pandas as pd
import pytest

import outof
from outof import OutofError
from outof.data.files.totals import check_totals
from outof.formula import design_matrix

COUNTS = "cbind(y, n - y) ~ "


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "table.csv").write_text(text)
        return outof.read_table(tmp_path / "table.csv")

    return read


def matrix(formula, table):
    return design_matrix(formula, table)[0].matrix


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1.1", "1.10", "1.2"], [1.1, 1.1, 1.2]),
        (["100", "1E2", "2E2"], [100, 100, 200]),
        (["0,5", "0,50", "2"], [0.5, 0.5, 2]),
    ],
)
def test_the_use_decides_between_spelling_and_number(read, cells, numbers):
    table = read("x\ty\n" + "".join(f"{cell}\t5\n" for cell in cells))
    assert matrix("~ 0 + x", table).ravel().tolist() == numbers
    assert matrix(f"~ 0 + as.numeric(x %in% c({numbers[0]}))", table).ravel().tolist() == [1, 1, 0]
    np.testing.assert_array_equal(matrix("~ 0 + factor(x)", table), np.eye(3))
    assert matrix("~ 0 + factor(as.numeric(x))", table).shape == (3, 2)
    part = pickle.loads(pickle.dumps(table.iloc[1:].reset_index(drop=True)))  # has lost the twin spelling
    assert matrix("~ 0 + x", part).ravel().tolist() == numbers[1:]


@pytest.mark.parametrize("cells", [("3", "3.0", "4"), ("-1", "0.5", "0.50"), ("1e+05", "100000", "2")])
def test_numbers_that_are_no_ids_stay_numbers(read, cells):
    table = read("x,y\n" + "".join(f"{cell},5\n" for cell in cells))
    assert table["x"].tolist() == [float(cell) for cell in cells]


def plots(prefix=""):
    rows = (f"{prefix}1.{k},{dose},{2 * k + j},30\n" for k in range(1, 13) for j, dose in enumerate(DOSES))
    return "id,dose,y,n\n" + "".join(rows)


DOSES = ("0.5", "0.50", "2")


@pytest.mark.parametrize("terms", ["dose + (1 | id)", "log(dose) + factor(id)"])
@pytest.mark.parametrize("ids", [["1.10"], ["1.1"], ["1.10", "1.2"], ["1.10", "1.1"]])
def test_new_data_find_their_own_level(read, terms, ids):
    def predictions(prefix):
        fit = outof.fit(COUNTS + terms, read(plots(prefix)), "binomial").update(COUNTS + terms)
        new = read("id,dose,n\n" + "".join(f"{prefix}{name},0.50,30\n" for name in ids))
        return fit.predict(new).to_numpy(float)

    np.testing.assert_allclose(predictions(""), predictions("plot"), rtol=1e-4)


def test_a_level_is_found_by_its_number_when_one_side_has_no_spellings(read):
    spelt = read("x,y\n0.50,1\n2.10,2\n2.1,4\n")
    _, recipe = design_matrix("~ 0 + factor(x)", spelt)
    assert recipe.parts({"x": [0.5, 2.1]})["cond"].matrix.tolist() == [[1, 0, 0], [0, 1, 0]]
    _, recipe = design_matrix("~ 0 + factor(x)", {"x": [0.5, 2.1]})
    assert recipe.parts(spelt.iloc[:2])["cond"].matrix.tolist() == [[1, 0], [0, 1]]
    with pytest.raises(OutofError, match=r"'2\.10', a level that the fit has not seen"):
        recipe.parts(spelt)


def test_marginal_means_of_spelt_columns(read):
    table = read(plots())
    plain = table.assign(id=[f"plot{name}" for name in table["id"]], dose=table["dose"].astype(float))
    ours, theirs = (outof.fit(COUNTS + "dose + factor(id)", data, "binomial") for data in (table, plain))
    for name in ("id", "dose"):
        means = [fit.emmeans(name, weights="cells").table()["estimate"] for fit in (ours, theirs)]
        np.testing.assert_allclose(*map(sorted, means), atol=1e-5)


def test_samples_of_cells_stay_apart(read):
    rows = (f"1.{k},{'ab'[k % 2]},{kind}\n" for k in range(1, 13) for kind in "B" * k + "T" * 9)
    result = outof.abundance(read("id,g,kind\n" + "".join(rows)), "~ g", sample="id", cell_type="kind")
    assert "12 samples" in str(result.summary())


@pytest.mark.parametrize("layout", ["column", "index", "long"])
@pytest.mark.parametrize("first_in_sheet", [1, 2])
def test_a_sample_is_not_taken_for_its_absent_twin(read, layout, first_in_sheet):
    def estimates(prefix):
        sheet = read("id,g\n" + "".join(f"{prefix}1.{k},{'ab'[k > 6]}\n" for k in range(first_in_sheet, 13)))
        if layout == "long":
            rows = (f"{prefix}1.{k},B,{5 * k}\n{prefix}1.{k},T,90\n" for k in range(2, 13))
            counts, names = read("id,kind,count\n" + "".join(rows)), {"sample": "id", "cell_type": "kind"}
        else:
            counts, names = (
                read("id,B,T\n" + "".join(f"{prefix}1.{k},{5 * k},90\n" for k in range(2, 13))),
                {},
            )
        counts = counts.set_index("id") if layout == "index" else counts
        return outof.abundance(counts, "~ g", samples=sheet, **names).table["estimate"]

    np.testing.assert_allclose(estimates(""), estimates("s"), rtol=1e-5)


@pytest.mark.parametrize(
    ("first", "second", "days"),
    [
        ("2024-02-28", "2024-03-01", 2),
        ("2024/02/28", "2024/03/01", 2),
        ("2024-05-01", "2024-05-01T06:00", 0.25),
        ("2024-05-01 12:00:00+02:00", "2024-05-01T22:00:00Z", 0.5),
    ],
)
def test_iso_dates_are_dates(read, first, second, days):
    table = read(f"day,y\n{first},1\n{second},2\nNA,5\n")
    assert (table["day"].dtype.kind, table["day"].isna().tolist()) == ("M", [False, False, True])
    for data in (table.dropna(), {"day": [first, second]}):
        assert np.diff(matrix("~ 0 + as.numeric(day)", data).ravel()) == pytest.approx([days])


def test_dates_as_text_in_memory_are_a_factor_until_made_numbers():
    data = {"day": ["2024-05-10", "2024-05-01"] * 2, "y": [15, 5, 15, 5], "n": [20] * 4}
    fit = outof.fit(COUNTS + "day", data, "binomial").update(". ~ .")
    means = fit.emmeans("day", type="response").table()["estimate"]
    np.testing.assert_allclose(means, [0.25, 0.75], atol=1e-6)
    slope = fit.update(". ~ as.numeric(day)").fixef()["estimate"].iloc[1]
    assert slope == pytest.approx(np.log(9) / 9, rel=1e-4)


@pytest.mark.parametrize("cell", ["2024-02-30", "01/05/2024", "unknown"])
def test_the_cell_that_is_no_date_is_named(read, cell):
    table = read(f"day,y\n2024-05-01,1\n2024-05-02,7\n{cell},2\n")
    with pytest.raises(OutofError, match=f"row 4 has day = '{cell}', where a date is needed"):
        matrix("~ as.numeric(day)", table)


def sparse_germination(generator):
    """Seeds up of 25 for each soil and species. The last soil is much the best."""
    soils, species = generator.integers(4, 9), generator.integers(3, 30)
    rates = np.full(soils, generator.uniform(0.005, 0.05))
    rates[-1] *= generator.uniform(3, 8)
    counts = generator.binomial(25, np.minimum(np.outer(rates, generator.gamma(2, 0.5, species)), 1))
    return pd.DataFrame(counts).assign(soil=[f"soil {k}" for k in range(soils)])


def is_refused(table):
    try:
        check_totals(table)
    except OutofError:
        return True
    return False


def test_sparse_tables_are_read_and_their_totals_caught():
    generator = np.random.default_rng(1)
    tables = [sparse_germination(generator) for _ in range(200)]
    assert not any(map(is_refused, tables))
    for label, least in (("Total", 200), (None, 190), ("Yhteensä", 185)):
        totals = (pd.DataFrame([{**table.sum(numeric_only=True), "soil": label}]) for table in tables)
        whole = (pd.concat(pair, ignore_index=True) for pair in zip(tables, totals, strict=True))
        assert sum(map(is_refused, whole)) >= least


ROWS = "a,3,20,15\nb,9,20,45\nc,5,25,20\nd,12,25,48\n"


@pytest.mark.parametrize(
    ("rows", "number"),
    [
        (ROWS + "Yhteensä,29,90,32\n", 6),
        (ROWS + "Total,27,85,\n", 6),
        (ROWS + "Mean,7.25,22.5,32\n", 6),
        ("All,29,90,32\n" + ROWS, 2),
    ],
)
def test_summary_rows(read, rows, number):
    with pytest.raises(OutofError, match=f"row {number} looks like a totals row"):
        read("g,y,n,percent\n" + rows)


@pytest.mark.parametrize(
    "rows",
    [
        "none,2,25\npartial,9,25\ntotal,20,25\n",
        "none,2,25\npartial,9,25\ntotal,11,25\n",
        "poor,3,25\ngood,9,25\naverage,6,25\n",
        "a,3,inf\nb,4,10\nc,2,inf\n",
        "a,3,10\nb,4,10\nc,7,20\n",
    ],
)
def test_observations_that_resemble_a_summary(read, rows):
    assert len(read("g,y,n\n" + rows)) == 3
