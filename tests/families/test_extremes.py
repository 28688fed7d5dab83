"""Values and derivatives against arbitrary-precision arithmetic and whole sums."""

from itertools import product

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from outof.arrays import Counts
from outof.families import Likelihood
from outof.families.chain import partials


def computed(name, y, n, *predictors, **options):
    rows = Likelihood.named(name, **options).on(Counts(np.array([float(y)]), np.array([float(n)])))
    return rows(np.array(predictors, dtype=float)[:, None], 3)[:, 0]


def differentiated(function, *point):
    """The packed derivatives, by differences at a precision that makes them exact."""
    with mp.workdps(130):
        known, step = {}, mp.mpf(10) ** -15

        def at(index, offsets):
            if index:
                up, down = ([o + s * (axis == index[0]) for axis, o in enumerate(offsets)] for s in (1, -1))
                return (at(index[1:], tuple(up)) - at(index[1:], tuple(down))) / (2 * step)
            if offsets not in known:
                known[offsets] = function(
                    *(mp.mpf(p) + step * o for p, o in zip(point, offsets, strict=True))
                )
            return known[offsets]

        return np.array([float(at(index, (0,) * len(point))) for index in partials(len(point), 3)])


def log_choose(n, y):
    return mp.loggamma(n + 1) - mp.loggamma(y + 1) - mp.loggamma(n - y + 1)


def exact_betabinomial(y, n, logit, log_phi):
    def value(x, t):
        a, b = mp.exp(t) / (1 + mp.exp(-x)), mp.exp(t) / (1 + mp.exp(x))
        rising = [
            mp.loggamma(start + k) - mp.loggamma(start) for start, k in [(a, y), (b, n - y), (a + b, n)]
        ]
        return log_choose(n, y) + rising[0] + rising[1] - rising[2]

    return differentiated(value, logit, log_phi)


ROWS = [
    (0, 2, 0.4), (1, 2, -3.0), (7, 7, 1.0), (3, 40, -2.0), (0, 1000, -18.0), (0, 50, -45.0), (50, 50, 30.0),
    (12, 10**9, -18.4), (1, 30, -60.0), (500_020_000, 10**9, 0.0), (10**9 - 3, 10**9, 19.0),
    (268_941_900_000, 10**12, -1.0),
]  # fmt: skip


@pytest.mark.parametrize(("y", "n", "logit"), ROWS)
def test_betabinomial_keeps_its_relative_accuracy_to_both_limits(y, n, logit):
    for log_phi in (-40, -12, -0.5, 0.6, 3, 9, 21, 35, 60):
        exact, found = (
            exact_betabinomial(y, n, logit, log_phi),
            computed("betabinomial", y, n, logit, log_phi),
        )
        assert found[0] == pytest.approx(exact[0], abs=1e-9, rel=1e-12)
        in_phi, in_mu, in_both = [2, 5, 9], [1, 3, 6], [4, 7, 8]
        # A success at mu = e^-60 is the one case left with rounding of 1e-16, from terms of 1 that cancel.
        floor = 1e-15 if logit == -60 else 0.0
        for rows, among in (in_phi, in_phi), (in_mu, in_mu), (in_both, in_both + in_phi):
            assert_allclose(found[rows], exact[rows], rtol=0, atol=1e-6 * np.abs(exact[among]).max() + floor)


INVERSES = {
    "logit": lambda eta: 1 / (1 + mp.exp(-eta)),
    "probit": mp.ncdf,
    "cloglog": lambda eta: -mp.expm1(-mp.exp(eta)),
    "cauchit": lambda eta: mp.atan(eta) / mp.pi + 0.5,
    "log": mp.exp,
}


@pytest.mark.parametrize("link", INVERSES)
@pytest.mark.parametrize(("y", "n", "logit"), ROWS)
def test_binomial_under_each_link(link, y, n, logit):
    logit = min(logit, 5.0) if link == "log" else logit
    eta = float(Likelihood.named("binomial", link).link.forward(special.expit(np.array(logit))))

    def value(x):
        return log_choose(n, y) + y * mp.log(INVERSES[link](x)) + (n - y) * mp.log(1 - INVERSES[link](x))

    exact, found = differentiated(value, eta), computed("binomial", y, n, eta, link=link)
    assert found[0] == pytest.approx(exact[0], abs=1e-9, rel=1e-12)
    assert_allclose(found[1:], exact[1:], rtol=0, atol=1e-9 * np.abs(exact[1:]).max())


def exact_cmb(y, n, logit, nu):
    def value(x, power):
        mean, base = n / (1 + mp.exp(-x)), [power * mp.log(mp.binomial(n, k)) for k in range(n + 1)]

        def balance(theta):
            pulls = [(k - mean) * mp.exp(theta * k + c) for k, c in enumerate(base)]
            return mp.log(sum(p for p in pulls if p > 0) / -sum(p for p in pulls if p < 0))

        if not start:
            start.append(optimize.brentq(lambda theta: float(balance(theta)), -1e3, 1e3))
        theta = mp.findroot(balance, (start[0], start[0] + 1e-9))
        return theta * y + base[y] - mp.log(sum(mp.exp(theta * k + c) for k, c in enumerate(base)))

    start = []
    return differentiated(value, logit, nu)


@pytest.mark.parametrize(
    ("y", "n", "logit", "nu"),
    [
        (2, 6, -0.4, 45.0), (3, 6, 0.0, 20.0), (5, 6, -0.4, 30.0), (0, 9, -18.0, 0.3), (2, 9, -18.0, 2.0),
        (9, 9, 40.0, 1.5), (4, 12, 0.8, 0.0), (4, 12, 0.8, -0.7), (0, 5, -1.0, -12.0), (0, 8, -25.0, -3.0),
    ],
)  # fmt: skip
def test_cmb_at_extreme_means_and_dispersions(y, n, logit, nu):
    exact, found = exact_cmb(y, n, logit, nu), computed("cmb", y, n, logit, nu, displink="identity")
    assert_allclose(found, exact, rtol=1e-7, atol=1e-12 * np.abs(exact).max() + 1e-15)


def summed_cmb(y, n, mu, nu):
    """The value and both scores, from every term, in extended precision."""
    k = np.arange(n + 1, dtype=np.longdouble)
    c = np.r_[0, np.log((n - k[:-1]) / (k[:-1] + 1))[: n // 2].cumsum()]
    c, e = np.r_[c, c[::-1][1 - n % 2 :]], k - n * mu

    def log_pmf(theta):
        exponent = theta * e + nu * c
        return exponent - exponent.max() - np.log(np.exp(exponent - exponent.max()).sum())

    theta = optimize.brentq(
        lambda t: special.softmax(np.float64(t) * e.astype(float) + nu * c.astype(float)) @ e.astype(float),
        -2e3,
        2e3,
        xtol=1e-18,
        maxiter=500,
    )
    pmf = np.exp(log_pmf(theta))
    logs = log_pmf(theta - (pmf @ e) / (pmf @ e**2))
    pmf = np.exp(logs)
    s = c - pmf @ c
    s -= e * (pmf @ (s * e)) / (pmf @ e**2)
    return np.array([logs[y], e[y] / (pmf @ e**2) * n * mu * (1 - mu), s[y]], dtype=float)


@pytest.mark.parametrize("n", [150, 401, 3000, 20_000])
def test_cmb_quadrature_matches_the_whole_sum(n):
    for mu, nu in product(
        [0.002, 0.11, 0.5, 0.83], [-0.2, -3 / n, 0, 2 / n, 30 / n, 90 / n, 450 / n, 1.3, 40]
    ):
        y = int(n * mu) + 1
        found = computed("cmb", y, n, special.logit(mu), nu, displink="identity")[:3]
        assert_allclose(found, summed_cmb(y, n, mu, nu), rtol=1e-8, atol=1e-9, err_msg=f"{mu=} {nu=}")


@pytest.mark.parametrize(("y", "n", "logit"), [row for row in ROWS if row[1] == 10**9])
def test_cmb_is_binomial_at_a_billion_trials(y, n, logit):
    assert_allclose(
        computed("cmb", y, n, logit, 0.0)[[0, 1, 3]], computed("binomial", y, n, logit)[:3], rtol=1e-10
    )


@pytest.mark.parametrize("n", [10, 10**5, 10**9])
def test_cmb_plateau_has_two_points(n):
    logit = special.logit((0.3 * n + 0.25) / n)
    assert computed("cmb", 0.3 * n, n, logit, 25.0)[0] == pytest.approx(np.log(0.75), abs=1e-15 * n)
    assert computed("cmb", 0.3 * n + 1, n, logit, 25.0)[0] == pytest.approx(np.log(0.25), abs=1e-15 * n)
