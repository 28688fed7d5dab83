"""Fits of the bundled data against other programs, and what must not change a fit."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated import AS_GLMMTMB, RESPONSE, herds

import outof

HERDS = "period + (1 | herd)"
# Log-likelihoods from glmmTMB 1.1.14, lme4 2.0 (quadrature) and TMB 1.9.23 (CMB).
KNOWN = [
    ("orob2", "seed * root", {"family": "binomial"}, -54.937020),
    ("orob2", "seed * root", {}, -53.766763),
    ("orob2", "seed * root", {"family": "cmb"}, -53.847046),
    ("orob2", "seed * root", {"family": "compois"}, -54.848654),
    ("orob2", "seed * root", {"reml": True}, -56.605987),
    ("rats", "group", {"dispformula": "~ group"}, -52.785217),
    ("rats", "group", {"family": "cmb", "dispformula": "~ group", "displink": "identity"}, -52.186842),
    ("saxony", "1", {"weights": "freq"}, -12492.871359),
    ("menarche", "age", {"family": "binomial", "link": "probit"}, -53.469618),
    ("menarche", "age", {"family": "binomial", "link": "cauchit"}, -132.455096),
    ("menarche", "age", {"family": "binomial", "link": "cloglog"}, -101.436287),
    ("cbpp", HERDS, {"family": "binomial"}, -92.026282),
    ("cbpp", HERDS, {"family": "binomial", "link": "log"}, -91.526638),
    ("cbpp", HERDS, {"family": "binomial", "nagq": 25}, -91.983369),
    ("cbpp", HERDS, {"family": "binomial", "reml": True}, -93.199067),
    ("cbpp", HERDS, {"family": "binomial", "ziformula": "~ 1"}, -87.927194),
    ("cbpp", HERDS + " + (1 | obs)", {"family": "binomial"}, -87.319156),
    ("cbpp", "period + ar1(period + 0 | herd)", {"family": "binomial"}, -87.328243),
    ("cbpp", HERDS, {"family": "cmb"}, -87.345905),
]
SEEDED = settings(max_examples=12, deadline=None, derandomize=True)
FAMILIES = st.sampled_from(["binomial", "betabinomial", "cmb", "compois"])
TERMS = st.sampled_from(["x + arm", "x + (1 | id)", "x + (x | id)", "x + (1 | id) + (1 | site)"])
SEEDS = st.integers(0, 1000)


@pytest.mark.parametrize(("name", "terms", "arguments", "loglik"), KNOWN)
def test_known_maxima(name, terms, arguments, loglik):
    fit = outof.fit(RESPONSE + terms, outof.datasets.load(name), **AS_GLMMTMB | arguments)
    assert fit.converged
    assert fit.loglik == pytest.approx(loglik, abs=2e-6)


def test_standard_errors_come_from_the_observed_information():
    """Second differences of a Laplace approximation that sums the CMB over its whole support give these."""
    fit = outof.fit(RESPONSE + HERDS, outof.datasets.load("cbpp"), "cmb", **AS_GLMMTMB)
    np.testing.assert_allclose(fit.fixef()["se"], [0.26984, 0.43942, 0.44807, 0.55326], rtol=1e-4)
    assert fit.fixef("disp")["se"].item() == pytest.approx(0.8684, abs=2e-4)


def test_the_quasi_binomial_scales_the_binomial_and_has_no_likelihood():
    fit = outof.fit(RESPONSE + "seed * root", outof.datasets.load("orob2"), "quasibinomial")
    np.testing.assert_allclose(
        fit.fixef()["se"].iloc[:3], [0.251310, 0.304508, 0.340867], rtol=1e-4
    )  # R's glm
    assert np.isnan(fit.aic)
    assert "no likelihood" in fit.summary()


@pytest.mark.parametrize(
    ("terms", "arguments", "words"),
    [
        ("x", {"family": "binomial", "dispformula": "~ arm"}, "no dispersion"),
        ("x + (1 | id) + (1 | site)", {"nagq": 9}, "one scalar random effect"),
        ("x + (1 | id)", {"nagq": 1000}, "1 to 200"),
        ("x + (1 | id)", {"nagq": 9, "reml": True}, "REML"),
        ("x + (1 | id)", {"family": "quasibinomial"}, "no likelihood"),
        ("x + (x + I(2 * x) | id)", {}, "repeats the others"),
        ("x + rw1(site)", {}, "outof.bayes"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(terms, arguments, words):
    with pytest.raises(outof.OutofError, match=words):
        outof.fit(RESPONSE + terms, herds(), **arguments)


def assert_same(first, second, scale=1.0, rows=slice(None)):
    assert first.loglik == pytest.approx(second.loglik, abs=1e-6)
    ours, theirs = first.fixef().iloc[rows], second.fixef().iloc[rows]
    np.testing.assert_allclose(ours["estimate"], scale * theirs["estimate"], atol=1e-3 * ours["se"].min())
    np.testing.assert_allclose(ours[["se", "df"]], theirs[["se", "df"]] * [abs(scale), 1], rtol=2e-3)


@SEEDED
@given(SEEDS, FAMILIES, TERMS)
def test_row_order_changes_nothing(seed, family, terms):
    data = herds(seed)
    shuffled = data.sample(frac=1, random_state=seed)
    first, second = (outof.fit(RESPONSE + terms, table, family) for table in (data, shuffled))
    assert_same(first, second)
    np.testing.assert_allclose(first.fitted(), second.fitted().loc[data.index], atol=1e-4)


@SEEDED
@given(SEEDS, FAMILIES, TERMS, st.sampled_from([1e-9, -1e-3, 1e7]))
def test_a_covariates_unit_and_origin_change_only_its_coefficient(seed, family, terms, unit):
    data = herds(seed)
    moved = data.assign(x=(data["x"] + 2000) * unit)
    first, second = (outof.fit(RESPONSE + terms, table, family) for table in (data, moved))
    assert_same(first, second, unit, rows=slice(1, 2))


@SEEDED
@given(SEEDS, st.sampled_from(["binomial", "betabinomial", "cmb"]), TERMS)
def test_swapping_successes_and_failures_flips_the_signs(seed, family, terms):
    first, second = (
        outof.fit(left + terms, herds(seed), family) for left in (RESPONSE, "cbind(n - y, y) ~ ")
    )
    assert_same(first, second, -1.0)


@SEEDED
@given(SEEDS, FAMILIES, TERMS, st.sampled_from(["~ 0", "~ 1"]))
def test_weights_equal_repeated_rows(seed, family, terms, ziformula):
    data = herds(seed, zeros=0.2 * (ziformula == "~ 1"))
    data["w"] = np.random.default_rng(seed).integers(1, 4, len(data))
    weighted = outof.fit(RESPONSE + terms, data, family, weights="w", ziformula=ziformula)
    repeated = outof.fit(
        RESPONSE + terms, data.loc[data.index.repeat(data["w"])], family, ziformula=ziformula
    )
    assert_same(weighted, repeated)
    assert weighted.bic == pytest.approx(repeated.bic)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, lambda data: data.to_dict("list")])
def test_every_kind_of_table_gives_the_same_fit(convert):
    first, second = (
        outof.fit(RESPONSE + "x * arm + (1 | id)", table) for table in (herds(), convert(herds()))
    )
    pd.testing.assert_frame_equal(first.fixef(), second.fixef(), check_exact=True)


def test_a_fit_pickles_without_the_columns_that_it_does_not_use():
    data = herds().assign(patient="Confidential")
    fit = outof.fit(RESPONSE + "poly(x, 2) + (1 | id)", data, "cmb")
    summary, stored = fit.summary(), pickle.dumps(fit)
    assert b"Confidential" not in stored
    assert pickle.loads(stored).summary() == summary
    pd.testing.assert_frame_equal(pickle.loads(stored).predict(data), fit.predict(data))


def loglik_of_many_rows(seed):
    return outof.fit(RESPONSE + "x + (1 | id)", herds(seed, rows=20_000), **AS_GLMMTMB).loglik


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_and_forks_get_the_same_fits():
    wanted = [loglik_of_many_rows(seed) for seed in range(3)]
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(loglik_of_many_rows, range(3))) == wanted
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as children:
            assert children.apply_async(loglik_of_many_rows, [0]).get(120) == wanted[0]


@pytest.mark.parametrize("last", [30, 30.5])
def test_an_exposure_that_is_not_trials_leaves_predictions_as_counts(last):
    data = {"y": [1, 4, 2, 9, 3, 0], "days": [30, 28, 31, 30, 31, last]}
    fit = outof.fit("y ~ offset(log(days))", data, "compois")
    assert fit.predict({"days": [30.5]})["estimate"].item() == pytest.approx(3.2, abs=0.1)
