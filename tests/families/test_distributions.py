import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from outof import OutofError
from outof.distributions import betabinom, cmb, cmb_canonical, compois


def test_betabinomial_arithmetic():
    assert betabinom(100, 0.10, 0.05).var() == pytest.approx(53.55)
    assert betabinom(100, 0.10, 0.05).std() == pytest.approx(7.318, abs=5e-4)
    assert betabinom(1, 0.10, 0.05).var() == pytest.approx(0.09)
    assert_allclose(betabinom(20, 0.15, [0.02, 0]).var(), [3.519, 2.55])
    assert_allclose(betabinom(2, 0.2, 0.2).pmf([0, 1, 2]), [0.672, 0.256, 0.072])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (betabinom(30, 0.25, 0.2), stats.betabinom(30, 1, 3)),
        (betabinom(30, 0.25, 0), stats.binom(30, 0.25)),
        (cmb(30, 0.75, 1), stats.binom(30, 0.75)),
        (cmb(30, 0.5, 0), stats.randint(0, 31)),
        (compois(6.5, 1), stats.poisson(6.5)),
    ],
)
def test_agrees_with_scipy(ours, theirs):
    k = np.array([-1, 0, 1, 2.5, 7, 29, 30, 31, np.nan])
    for method in ("pmf", "logpmf", "cdf", "sf"):
        assert_allclose(getattr(ours, method)(k), getattr(theirs, method)(k), rtol=1e-9, atol=1e-14)
    assert ours.interval(0.9) == theirs.interval(0.9)
    assert ours.ppf(1) == theirs.ppf(1)
    assert_allclose([ours.mean(), ours.var(), ours.median()], [theirs.mean(), theirs.var(), theirs.median()])
    assert_array_equal(ours.ppf(ours.cdf(np.arange(12, 22))), np.arange(12, 22))


@pytest.mark.parametrize("nu", [-2, 0, 0.4, 1, 3, 500])
@pytest.mark.parametrize("p", [1e-60, 0.03, 0.5, 0.8])
def test_canonical_cmb_is_its_definition(p, nu):
    k = np.arange(14)
    wanted = special.softmax(k * special.logit(p) + nu * np.log(special.comb(13, k)))
    assert_allclose(cmb_canonical(13, p, nu).pmf(k), wanted, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("distribution", "pmf"),
    [
        (betabinom(3, 0.3, 1), [0.7, 0, 0, 0.3]),
        (betabinom(3, 0, 0.2), [1, 0, 0, 0]),
        (betabinom(3, 1, 0), [0, 0, 0, 1]),
        (betabinom(0, 0.4, 0.2), [1, 0, 0, 0]),
        (cmb(3, 0.4, np.inf), [0, 0.8, 0.2, 0]),
        (cmb(3, 0.4, -np.inf), [0.6, 0, 0, 0.4]),
        (cmb(3, 1, 2), [0, 0, 0, 1]),
        (cmb(0, 0.4, 2), [1, 0, 0, 0]),
        (cmb_canonical(3, 0, 2), [1, 0, 0, 0]),
        (compois(0, 2), [1, 0, 0, 0]),
        (compois(1.5, np.inf), [0, 0.5, 0.5, 0]),
    ],
    ids=repr,
)
def test_parameters_at_their_limits(distribution, pmf):
    k = np.arange(4)
    assert_allclose(distribution.pmf(k), pmf, rtol=1e-12)
    assert_array_equal(distribution.logpmf(k) == -np.inf, np.equal(pmf, 0))
    assert_allclose(distribution.cdf(k), np.cumsum(pmf), atol=1e-12)
    assert distribution.var() == pytest.approx(k**2 @ pmf - (k @ pmf) ** 2, abs=1e-12)
    assert_allclose(np.bincount(distribution.rvs(4000, seed=1), minlength=4) / 4000, pmf, atol=0.03)


@pytest.mark.parametrize(
    "distribution", [betabinom(10**12, 0.3, 1e-4), cmb(10**9, 0.3, 1e-5), compois(1e9, 0.5)], ids=repr
)
def test_huge_counts_are_nearly_normal(distribution):
    z = (distribution.ppf([0.025, 0.5, 0.975]) - distribution.mean()) / distribution.std()
    assert_allclose(z, [-1.96, 0, 1.96], atol=0.02)
    assert stats.kstest(distribution.cdf(distribution.rvs(1000, seed=3)), "uniform").pvalue > 0.001


def test_broadcasting_and_seeds():
    distribution = cmb([[5], [9]], [0.2, 0.5, 0.7], 2)
    assert distribution.mean().shape == distribution.pmf(3).shape == distribution.rvs(seed=1).shape == (2, 3)
    assert distribution.cdf(3)[1, 2] == cmb(9, 0.7, 2).cdf(3)
    assert_array_equal(distribution.rvs((4, 2, 3), seed=5), distribution.rvs((4, 2, 3), seed=5))
    assert isinstance(cmb(9, 0.7, 2).pmf(3), float)
    assert isinstance(cmb(9, 0.7, 2).rvs(seed=0), np.integer)
    assert cmb(9, 0.7, 2).cdf([]).shape == cmb(9, 0.7, 2).pmf([]).shape == (0,)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: betabinom(2.5, 0.2, 0.1), "n is 2.5. It must be a whole number"),
        (lambda: betabinom(5, [0.2, 1.2], 0.1), r"mu\[1\] is 1.2"),
        (lambda: betabinom(5, 0.2, -0.1), "rho is -0.1"),
        (lambda: cmb(1e10, 0.2, 1), "1,000,000,000"),
        (lambda: cmb(5, 0.2, np.nan), "nu is nan"),
        (lambda: cmb(5, "half", 1), "mu must be a number"),
        (lambda: cmb([5, 6], [0.1, 0.2, 0.3], 1), "do not broadcast"),
        (lambda: compois(3, -1), "nu is -1"),
        (lambda: compois(np.inf, 1), "mu is inf"),
        (lambda: compois(3, 1).ppf(1.5), "q is 1.5"),
        (lambda: compois([3, 4], 1).rvs(3), "size=3"),
    ],
)
def test_bad_parameters_are_refused(call, words):
    with pytest.raises(OutofError, match=words):
        call()


@pytest.mark.parametrize("mean", [2047, 5000, 1e9])
def test_the_lower_tail_far_below_a_large_mean(mean):
    distribution = compois(mean, 0.001)
    assert distribution.cdf(1000) == pytest.approx(distribution.pmf(np.arange(1001)).sum(), rel=1e-8)
