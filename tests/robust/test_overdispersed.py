"""The flag of a binomial whose counts vary far too much."""

import numpy as np
import pytest
from simulated import RESPONSE, herds

import outof

WIDE = herds(rho=0.2)


@pytest.mark.parametrize(
    ("terms", "arguments"),
    [("arm + x", {}), ("arm + x + (1 | id)", {}), ("x", {"ziformula": "~ 1"}), ("x", {"link": "probit"})],
)
def test_it_names_the_beta_binomial(terms, arguments):
    fit = outof.fit(RESPONSE + terms, WIDE, "binomial", **arguments)
    assert 'family="betabinomial"' in fit.flags["overdispersed"]


def test_its_ratio_is_about_pearsons():
    fit = outof.fit(RESPONSE + "arm + x", WIDE, "binomial")
    ratio = float(fit.flags["overdispersed"].split()[4])
    assert ratio == pytest.approx((fit.residuals("pearson") ** 2).sum() / 116, rel=0.06)


@pytest.mark.parametrize(
    "arguments",
    [{"cluster": "id"}, {"sampling_weights": "n"}, {"family": "quasibinomial"}, {"family": "betabinomial"}],
)
def test_errors_that_allow_for_the_spread_have_no_flag(arguments):
    assert not outof.fit(RESPONSE + "arm + x", WIDE, **{"family": "binomial"} | arguments).flags


def test_true_binomials_have_none_however_small_or_sparse():
    rng = np.random.default_rng(0)
    for _ in range(150):
        rows = rng.integers(2, 40)
        n, chance = rng.integers(1, 10 ** rng.uniform(0.5, 4), rows), 10 ** rng.uniform(-3, -0.3)
        fit = outof.fit(RESPONSE + "1", {"y": rng.binomial(n, chance), "n": n}, "binomial")
        assert "overdispersed" not in fit.flags
