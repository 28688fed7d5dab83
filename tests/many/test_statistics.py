"""The numbers: against a slow separate computation, against exact theory, and by simulation."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from many.studies import outcomes, two_groups
from scipy import optimize, special, stats

import outof
from outof.data.counts.samples import SampleTable
from outof.many.kernel import loops
from outof.many.kernel.rows import BetaBinomialRows
from outof.many.plan import make_plan
from outof.many.question import Question


def direct_tail(y, n, matrix, exponent, prior, value):
    """The tail area at `value`, from SciPy's beta-binomial and a general optimiser on a dense grid."""
    mean = np.mean(y / n)

    def parts(logit, theta):
        mu = special.expit(logit)
        return mu, np.exp(-theta) / (mu * (1 - mu)) ** exponent / (mean * (1 - mean)) ** (1 - exponent)

    def rows(logit, theta):
        mu, phi = parts(logit, theta)
        return stats.betabinom.logpmf(y, n, mu * phi, (1 - mu) * phi)

    def best(columns, offset, theta):
        start = np.linalg.lstsq(columns, special.logit(mean) - offset)[0]
        found = optimize.minimize(lambda beta: -rows(columns @ beta + offset, theta).sum(), start)
        return -found.fun, columns @ found.x + offset, found.x

    def leverages(columns, w):
        return w * np.einsum("ij,ji->i", columns, np.linalg.solve(columns.T * w @ columns, columns.T))

    masses, areas = [], []
    for theta in prior[0] + np.arange(-3, 3.1, 0.5):
        top, logit, beta = best(matrix, 0 * y, theta)
        bend = (2 * rows(logit, theta) - rows(logit + 0.01, theta) - rows(logit - 0.01, theta)) / 1e-4
        volume = -0.5 * np.linalg.slogdet(matrix.T * bend @ matrix)[1]
        masses.append(top + volume + stats.t.logpdf(theta, prior[2], *prior[:2]))
        null, logit, _ = best(matrix[:, :-1], 0 * y, theta)
        mu, phi = parts(logit, theta)
        w = n * mu * (1 - mu) * (phi + 1) / (phi + n)
        excess = ((leverages(matrix, w) ** 2 - leverages(matrix[:, :-1], w) ** 2) / w).sum()
        held = best(matrix[:, :-1], value * matrix[:, -1], theta)[0] if value else null
        areas.append(stats.norm.sf(np.sign(beta[-1] - value) * np.sqrt(2 * (top - held) / (1 + excess / 4))))
    return special.softmax(masses) @ areas


@pytest.mark.parametrize("formula", ["~ x", "~ batch + x"])
def test_p_value_and_limit_match_a_direct_computation(formula):
    y, n = np.array([3.0, 9, 4, 12, 15, 22, 8, 30]), np.array([200.0, 310, 150, 420, 260, 330, 280, 390])
    samples = two_groups(4).assign(batch=list("uvwuvwuv"))
    plan, prior = (
        make_plan(formula, SampleTable(samples, samples.index), Question("x", "pairs")),
        np.array([[-2.0, 0.6, 30.0, 0.0]]),
    )
    found = loops.test(
        plan.main.model,
        loops.OutcomeBatch.of(y[None], n[None]),
        BetaBinomialRows(),
        prior,
        tail_area=0.025,
    )
    batches = pd.get_dummies(samples["batch"]) if "batch" in formula else np.ones(8)
    given = (
        y,
        n,
        np.column_stack([batches, samples["x"] == "b"]).astype(float),
        plan.main.model.exponent,
        prior[0],
    )
    assert found.p_value[0] == pytest.approx(2 * direct_tail(*given, 0.0), rel=0.01)
    assert direct_tail(*given, found.upper[0] * plan.main.to_contrasts[0, 0]) == pytest.approx(
        0.975, abs=3e-4
    )


@pytest.mark.parametrize(
    ("formula", "groups"), [("~ x", "aaaabbbb"), ("~ x + donor", "aaaabbbb"), ("~ x", "aaabbbccc")]
)
def test_huge_counts_and_a_flat_prior_give_the_linear_model_on_logits(formula, groups):
    size = len(groups)
    samples = pd.DataFrame({"x": list(groups), "donor": [f"d{k % 4}" for k in range(size)]})
    logits = np.random.default_rng(1).normal(-1, 0.01, size) + 0.015 * (samples["x"] == "b").to_numpy()
    n = np.full((1, size), 1e11)
    model, flat = (
        make_plan(formula, SampleTable(samples, samples.index), Question("x", "none")).main.model,
        np.array([[-9.0, 100.0, 1000.0, 0.0]]),
    )
    block = loops.OutcomeBatch.of(np.rint(n * special.expit(logits)), n)
    null = pd.get_dummies(samples["donor"]) if "donor" in formula else np.ones(size)
    designs = np.column_stack([null]), np.column_stack([null, pd.get_dummies(samples["x"], drop_first=True)])
    smaller, larger = (np.linalg.lstsq(design.astype(float), logits)[1][0] for design in designs)
    df = size - designs[1].shape[1]
    exact = stats.f.sf((smaller - larger) / model.n_tested / (larger / df), model.n_tested, df)
    assert loops.test(model, block, BetaBinomialRows(), flat).p_value[0] == pytest.approx(exact, rel=0.02)


@pytest.mark.parametrize("family", ["betabinomial", "cmb"])
def test_many_samples_give_the_estimate_and_dispersion_of_one_fit(family):
    y, n = outcomes(2, samples=300, count=1, effect=0.2)
    data = two_groups(150).assign(y=y[:, 0], n=n[:, 0])
    fit = outof.fit("cbind(y, n - y) ~ x", data, family)
    row = outof.fit_many(y, n, "~ x", data, family=family).table.iloc[0]
    columns = ["estimate", "lower", "upper"]
    np.testing.assert_allclose(row[columns].astype(float), fit.fixef().loc["x[b]", columns], atol=0.01)
    assert row["nu" if family == "cmb" else "rho"] == pytest.approx(
        fit.dispersion()["estimate"].iloc[0], rel=0.04
    )


@pytest.mark.parametrize("per_group", [3, 12])
def test_level_and_coverage(per_group):
    rho = special.expit(np.random.default_rng(0).normal(-3, 0.7, 2500))
    null = outof.fit_many(*outcomes(3, 2 * per_group, 2500, rho=rho), "~ x", two_groups(per_group)).table
    assert 0.035 < (null["p_value"] < 0.05).mean() < 0.065
    moved = outof.fit_many(*outcomes(4, 2 * per_group, 2500, 0.8, rho), "~ x", two_groups(per_group)).table
    assert 0.93 < ((moved["lower"] < 0.8) & (moved["upper"] > 0.8)).mean() < 0.97


def test_repeated_samples_of_a_donor_are_not_replicates():
    donor = np.arange(18) // 3
    y, n = outcomes(5, 18, 400, rho=0.01, shifts=np.random.default_rng(5).normal(0, 0.6, (6, 400))[donor])
    samples = two_groups(9).assign(donor=donor)
    with pytest.warns(outof.OutofWarning, match=r"add \(1 \| donor\)"):
        assert (outof.fit_many(y, n, "~ x", samples).table["p_value"] < 0.05).mean() > 0.15
    table = outof.fit_many(y, n, "~ x + (1 | donor)", samples).table
    assert 0.02 < (table["p_value"] < 0.05).mean() < 0.08
    assert table["sd[donor]"].median() == pytest.approx(0.6, abs=0.1)


def test_pairing_gains_power_written_either_way():
    shifts = np.tile(np.random.default_rng(6).normal(0, 1, (5, 100)), (2, 1))
    y, n = outcomes(6, 10, 100, 0.6, 0.005, (200, 400), shifts)
    samples = two_groups(5).assign(id=list("vwxyz") * 2)
    alone, fixed, random = (
        outof.fit_many(y, n, formula, samples, test="x").table
        for formula in ("~ x", "~ x + id", "~ x + (1 | id)")
    )
    assert (alone["p_value"] < 0.05).mean() < 0.3
    assert (fixed["p_value"] < 0.05).mean() > 0.85
    np.testing.assert_allclose(fixed[["estimate", "lower"]], random[["estimate", "lower"]], atol=0.15)


def test_variability_finds_a_difference_in_spread_and_none_in_a_shift():
    rho = np.repeat([0.005, 0.08], 10)[:, None]
    spread = outof.fit_many(
        *outcomes(7, 20, 100, rho=rho, trials=(500, 900)), "~ x", two_groups(10), variability=True
    )
    assert (spread.table["variability_p_value"] < 0.05).mean() > 0.8
    assert spread.table["variability_estimate"].median() == pytest.approx(np.log(17), abs=0.4)
    shift = outof.fit_many(
        *outcomes(8, 20, 400, 0.5, trials=(500, 900)), "~ x", two_groups(10), variability=True
    )
    assert 0.02 < (shift.table["variability_p_value"] < 0.05).mean() < 0.09


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.integers(0, 1000),
    st.sampled_from(["~ x", "~ x + z", "~ x + id", "~ x + (1 | id)"]),
    st.sampled_from([(1, 6), (10, 100), (10**6, 10**7)]),
    st.sampled_from([0.5, 0.9, 0.95, 0.999]),
)
def test_interval_agrees_with_p_value_and_swapping_mirrors_it(seed, formula, trials, level):
    y, n = outcomes(seed, count=12, effect=0.8, trials=trials)
    samples = two_groups(4).assign(z=[1, 5, 2, 7, 3, 3, 8, 4], id=list("stuv") * 2)
    table, swapped = (outof.fit_many(k, n, formula, samples, test="x", level=level).table for k in (y, n - y))
    np.testing.assert_allclose(table["p_value"], swapped["p_value"], rtol=0.01)
    np.testing.assert_allclose(table["lower"], -swapped["upper"], rtol=0.01, atol=0.01)
    assert not table["flags"].str.contains("not_converged").any()
    table = table.dropna(subset="p_value")
    assert ((table["p_value"] < 1 - level) == ((table["lower"] > 0) | (table["upper"] < 0))).all()
    assert ((table["lower"] <= table["estimate"]) & (table["estimate"] <= table["upper"])).all()


def test_order_units_and_coding_do_not_matter():
    y, n = outcomes(9, 12, 30, 0.5)
    samples = two_groups(6).assign(age=np.random.default_rng(9).uniform(20, 70, 12))
    columns = ["estimate", "lower", "upper", "p_value"]

    def fit(formula, test, rows=slice(None), order=slice(None)):
        return outof.fit_many(
            y[rows][:, order], n[rows][:, order], formula, samples.iloc[rows], test=test
        ).table[columns]

    base, back = fit("~ x + age", "x"), slice(None, None, -1)
    np.testing.assert_allclose(fit("~ x + age", "x", back, back)[::-1], base, rtol=1e-6)
    np.testing.assert_allclose(fit("~ 0 + x + I(age * 1e6 + 2e9)", "x"), base, rtol=1e-3, atol=1e-4)
    per_decade = fit("~ x + I(age / 10)", "age") / [10, 10, 10, 1]
    np.testing.assert_allclose(per_decade, fit("~ x + age", "age"), rtol=1e-6)


def test_an_offset_shifts_the_estimate():
    y, n = outcomes(10)
    samples = two_groups(4).assign(known=np.repeat([0, 0.7], 4))
    plain, shifted = (
        outof.fit_many(y, n, formula, samples).table for formula in ("~ x", "~ x + offset(known)")
    )
    np.testing.assert_allclose(shifted["estimate"], plain["estimate"] - 0.7, atol=0.002)


def test_heavy_tails_among_many_samples_keep_the_level():
    rng = np.random.default_rng(11)
    y = rng.binomial(5000, special.expit(-6 + 0.7 * rng.standard_t(3, (120, 500))))
    assert (outof.fit_many(y, 5000, "~ x", two_groups(60)).table["p_value"] < 0.05).mean() < 0.075
