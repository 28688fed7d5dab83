"""Tables that are mostly zeros, in designs whose groups are small or unequal."""

import numpy as np
import pandas as pd
import pytest
from many.studies import census, outcomes, survey

import outof
from outof.many.method import fits, limits

pytestmark = pytest.mark.filterwarnings("ignore::outof.OutofWarning")


def centre_of(table):
    finite = table[np.isfinite(table["estimate"])]
    return (finite["estimate"] - finite["centred_estimate"]).median()


@pytest.mark.parametrize("sizes", [(5, 25), (4, 4)])
def test_the_centre_is_unbiased_and_the_centred_test_keeps_its_level(sizes):
    studies = (survey(seed, sizes) for seed in range(25))
    tables = [outof.abundance(counts, "~ x", samples=samples).table for counts, samples in studies]
    assert np.mean([centre_of(table) for table in tables]) == pytest.approx(0, abs=0.2)
    assert (pd.concat(tables)["centred_p_value"].dropna() < 0.05).mean() < 0.06
    assert sum((table["centred_q_value"] < 0.05).any() for table in tables) <= 3


def test_the_centre_of_a_sparse_table_follows_a_shared_change():
    counts, samples = survey(0, (10, 40), types=300)
    samples["total"] = counts.sum(axis=1) * np.where(samples["x"] == "a", 2, 8)
    table = outof.abundance(counts, "~ x", samples=samples).table
    assert centre_of(table) == pytest.approx(-np.log(4), abs=0.25)
    assert not (table["centred_q_value"] < 0.05).any()


@pytest.mark.parametrize("design", ["two groups", "three groups", "covariate", "donors"])
def test_the_far_tail_holds_for_rare_outcomes_in_uneven_designs(design):
    counts, samples = survey(1, (4, 8, 22) if design == "three groups" else (5, 25), types=3000)
    rng, formula = np.random.default_rng(1), "~ x"
    if design == "covariate":
        samples["x"] = rng.lognormal(0, 1, len(samples))
    if design == "donors":
        donors, formula = np.arange(90) // 3, "~ x + (1 | donor)"
        counts = rng.poisson(counts.to_numpy()[donors, -1500:])
        samples = samples.iloc[donors].assign(donor=donors).reset_index(drop=True)
    p_values = outof.fit_many(counts, "sum", formula, samples).table["p_value"].dropna()
    assert (p_values < 0.001).mean() < 0.002
    assert 0.015 < (p_values < 0.05).mean() < 0.06


def test_a_few_samples_in_the_small_group_are_weak_evidence_and_all_of_them_strong():
    counts, samples = survey(2, (5, 25))
    counts = counts.assign(one=[4] + [0] * 29, two=[27, 2] + [0] * 28, five=[9, 14, 6, 20, 11] + [0] * 25)
    p_values = outof.fit_many(counts, 2000, "~ x", samples).table["p_value"]
    assert p_values["one"] > 0.05  # one placement in 6
    assert p_values["two"] > 0.005  # one in 44
    assert p_values["five"] < 1e-4  # one in 142,506


def test_absence_from_one_of_two_small_equal_groups_is_strong_evidence():
    counts, samples = census(3, "aaabbb")
    table = outof.abundance(counts.assign(new=[0, 0, 0, 40, 55, 30]), "~ x", samples=samples).table
    assert table.loc["new", "q_value"] < 0.01


def test_the_p_value_falls_steadily_away_from_the_estimate_so_that_limits_do_not_jump():
    counts, samples = survey(1, (44, 26), types=150)
    analysis = outof.fit_many(counts, "sum", "~ x", samples).study.analysis
    job, nulls = analysis.job, np.linspace(-2, 2, 41)
    seen = np.flatnonzero((counts > 0).sum() >= 8)
    batch = fits.OutcomeBatch(*analysis.source.take(seen), seen)
    estimates, scale = job.estimates(batch), job.plan.main.to_contrasts[0, 0]
    p_values = np.array([limits.test(estimates, None, null / scale).p_value for null in nulls])
    outwards = np.sign(nulls[1:, None] - analysis.table["estimate"].to_numpy()[seen])
    matters = (p_values[1:] > 0.01) & (p_values[1:] < 0.2)
    assert (np.diff(p_values, axis=0) * outwards)[matters].max() < 0


@pytest.fixture(scope="module")
def crossed():
    """Half of the types are absent from one cell of the design, and the last from two."""
    counts, samples = census(5, "a" * 12 + "b" * 12, types=12)
    samples["site"] = list("pqr") * 8
    counts.loc[(samples["x"] == "a") & (samples["site"] == "p"), "t6":] = 0
    counts.loc[(samples["x"] == "b") & (samples["site"] == "q"), "t11"] = 0
    return outof.abundance(counts, "~ x * site", samples=samples, test="x", by="site")


def test_zero_cells_do_not_carry_the_centre_away(crossed):
    assert abs(centre_of(crossed.table)) < 0.25


def test_a_zero_cell_is_not_called_a_group_without_successes(crossed):
    assert crossed.table["flags"].str.contains("zero_cell").tolist() == [False] * 6 + [True] * 6
    assert "separation" not in crossed.flags
    assert "Drop the interaction" in crossed.flags["zero_cell"]


@pytest.mark.parametrize(("formula", "by"), [("x * site", None), ("x * site", "site"), ("x + z", None)])
def test_every_number_that_is_not_finite_has_a_flag(formula, by):
    counts, samples = survey(6, (8, 8, 8), types=60)
    samples = samples.assign(site=list("pq") * 12, z=np.random.default_rng(6).normal(size=24))
    result = outof.abundance(counts, f"~ {formula}", samples=samples, test="x", by=by)
    numbers = result.contrasts.filter(regex="^(centred_)?(estimate|p_value)")
    odd = numbers.index[~np.isfinite(numbers).all(axis=1)]
    odd = odd.union(result.table.index[result.table["centred_p_value"].isna()])
    flags = result.table["flags"]
    assert flags[odd].str.contains("all_zero|separation|zero_cell").all()
    is_absent = (counts.groupby(samples["x"]).sum() == 0).any()
    assert is_absent[flags.str.contains("separation")].all()


def test_a_contrast_without_samples_has_its_own_flag():
    y, n = outcomes(7, samples=12, count=10)
    n[:4, 0] = y[:4, 0] = 0
    result = outof.fit_many(y, n, "~ x", pd.DataFrame({"x": list("aaaabbbbcccc")}))
    assert result.contrasts.loc[0, "p_value"].isna().tolist() == [True, True, False]
    assert "missing_contrast" in result.table.loc[0, "flags"]
    assert "zero_cell" not in result.flags
