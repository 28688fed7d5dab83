"""What must hold for every family, link and zero-inflation."""

import pickle
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from outof import OutofError
from outof.arrays import Counts
from outof.families import FAMILIES, Likelihood, packed_index
from outof.families.chain import partials
from outof.families.links import MEAN_LINKS

NAMES = sorted({family.name for family in FAMILIES.values()})
BOUNDED = [name for name in NAMES if FAMILIES[name].bounded]
MODELS = [
    Likelihood.named(name, link, displink, inflated)
    for name in NAMES
    for link, displink, inflated in product(
        MEAN_LINKS if name in BOUNDED else ["log"], FAMILIES[name].dispersions or ["log"], [False, True]
    )
]
DEFAULT_LINK = [model for model in MODELS if model.link.name == ("logit" if model.family.bounded else "log")]


def label(model):
    return f"{model.family.name}-{model.link.name}-{model.displink.name}" + "-zi" * model.zero_inflated


every_model = pytest.mark.parametrize("model", MODELS, ids=label)
every_family = pytest.mark.parametrize("model", DEFAULT_LINK, ids=label)


def predictors_at(model, n, mu, dispersion, size=1):
    """`dispersion` is log phi or log nu; under the identity link, nu − 1."""
    values = {
        "cond": model.link.forward(np.asarray(mu if model.family.bounded else n * mu)),
        "disp": dispersion + (model.displink.name == "identity"),
        "zi": -1.0,
    }
    return np.array([np.broadcast_to(values[component], size) for component in model.components], dtype=float)


def whole_pmf(model, n, mu, dispersion):
    k = np.arange((n if model.family.bounded else 45 * n * mu + 60) + 1.0)
    predictors = predictors_at(model, n, mu, dispersion, len(k))
    return k, predictors, np.exp(model.on(Counts(k, np.full(len(k), n)))(predictors, 0)[0])


@every_family
@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    n=st.integers(1, 40) | st.integers(100, 700),
    mu=st.floats(1e-4, 1 - 1e-4),
    dispersion=st.floats(-9, 9),
)
def test_pmf_sums_to_one_and_agrees_with_moments_and_tails(model, n, mu, dispersion):
    if not model.family.bounded:
        n = min(n, 60)
    k, predictors, pmf = whole_pmf(model, n, mu, dispersion)
    mean, variance = (moment[0] for moment in model.moments(n, predictors[:, :1]))
    assert pmf.sum() == pytest.approx(1, abs=1e-10)
    assert pmf @ k == pytest.approx(mean, rel=1e-10)
    assert mean == pytest.approx(n * mu / (1 + np.exp(-1) * model.zero_inflated), rel=1e-12)
    assert pmf @ (k - mean) ** 2 == pytest.approx(variance, rel=1e-9, abs=1e-11)
    lower, upper = model.tails(k, n, predictors)
    assert_allclose(lower, pmf.cumsum(), rtol=1e-9, atol=1e-12)
    assert_allclose(upper, pmf[::-1].cumsum()[::-1] - pmf, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("n", "mu", "dispersion"), [(300, 0.3, 0.5), (20_000, 0.9, 3), (20_000, 0.02, -5), (20_000, 0.4, 11)]
)
def test_far_tails_keep_their_relative_accuracy(name, n, mu, dispersion):
    model = Likelihood.named(name)
    if not model.family.bounded:
        n //= 10
    k, predictors, pmf = whole_pmf(model, n, mu, min(dispersion, 3) if name != "betabinomial" else dispersion)
    lower, upper = pmf.cumsum(), np.r_[pmf[:0:-1].cumsum()[::-1], 0]
    rows = np.flatnonzero(
        (lower > 1e-200) & (upper > (1e-200 if model.family.bounded else pmf[-1] * 1e14 + 1e-200))
    )
    rows = rows[:: len(rows) // 200 + 1]
    assert_allclose(model.tails(k[rows], n, predictors[:, rows]), [lower[rows], upper[rows]], rtol=1e-8)


@every_model
def test_derivatives_match_finite_differences(model):
    rng = np.random.default_rng(1)
    n = np.round(10 ** rng.uniform(0, 3.5, 300))
    dispersion = rng.normal(size=300) * (0.5 if model.displink.name == "identity" else 2)
    predictors = predictors_at(model, n, rng.uniform(0.02, 0.9, 300), dispersion, 300)
    if (
        model.displink.name == "identity"
    ):  # nu acts on a scale of 1 / n round zero, which the step must resolve
        n = np.minimum(n, 30)
    rows = model.on(Counts(model.draw(rng, n, predictors), n))
    exact, known = rows(predictors, 3), partials(len(predictors), 3)
    for axis, unit in enumerate(np.eye(len(predictors))[:, :, None]):
        near, far = (rows(predictors + h * unit, 2) - rows(predictors - h * unit, 2) for h in (5e-5, 1e-4))
        wanted = exact[[known.index(tuple(sorted((*index, axis)))) for index in known[: len(near)]]]
        scale = 1 + np.abs(exact).max(axis=0)
        assert_allclose((8 * near - far) / 6e-4 / scale, wanted / scale, atol=1e-6, rtol=0)
    for order in range(3):
        assert_array_equal(rows(predictors, order), exact[: len(partials(len(predictors), order))])


@every_family
@pytest.mark.parametrize(
    ("n", "mu", "dispersion"),
    [(12, 0.3, 0.7), (9, 0.8, -1.5), (900, 0.6, 0.3), (900, 0.2, -6), (900, 0.7, -1.004)],
)
def test_draws_and_quantiles_follow_the_pmf(model, n, mu, dispersion):
    k, predictors, pmf = whole_pmf(model, n, mu, dispersion)
    draws = model.draw(np.random.default_rng(2), n, np.repeat(predictors[:, :1], 5000, axis=1))
    observed = np.bincount(draws.astype(int), minlength=len(k)).cumsum() / len(draws)
    assert np.abs(observed - pmf.cumsum()).max() < 1.95 / np.sqrt(len(draws))  # Kolmogorov's 0.1% point
    levels = np.array([1e-9, 0.013, 0.25, 0.51, 0.77, 0.999, 1 - 1e-7])
    assert_array_equal(model.quantile(levels, n, predictors[:, :7]), np.searchsorted(pmf.cumsum(), levels))


@pytest.mark.parametrize(("name", "dispersion"), [("binomial", 0), ("betabinomial", 80.0), ("cmb", 0.0)])
@pytest.mark.parametrize("n", [1, 2, 17, 5000])
def test_binomial_limit(name, dispersion, n):
    k, _, pmf = whole_pmf(Likelihood.named(name), n, 0.37, dispersion)
    assert_allclose(pmf, stats.binom.pmf(k, n, 0.37), rtol=1e-10, atol=1e-290)


def test_poisson_and_geometric_limits():
    k, _, pmf = whole_pmf(Likelihood.named("compois"), 10, 0.37, 0.0)
    assert_allclose(pmf, stats.poisson.pmf(k, 3.7), rtol=1e-11, atol=1e-290)
    k, _, pmf = whole_pmf(Likelihood.named("compois"), 10, 0.37, -48.0)
    assert_allclose(pmf, stats.geom.pmf(k + 1, 1 / 4.7), rtol=1e-11)


@pytest.mark.parametrize("name", ["betabinomial", "cmb"])
def test_one_trial_is_bernoulli_and_none_is_certain(name):
    counts = Counts(np.array([0.0, 1, 0, 1, 0]), np.array([1.0, 1, 1, 1, 0]))
    predictors = np.array([[0.3, -2, -30, 25, 1], [1.0, -40, 50, 0, 2]])
    out = Likelihood.named(name).on(counts)(predictors, 3)
    bernoulli = Likelihood.named("binomial").on(counts)(predictors[:1], 3)
    assert_allclose(out[[0, 1, 3, 6]], bernoulli, rtol=1e-13, atol=1e-15)
    assert not out[[2, 4, 5, 7, 8, 9]].any()
    assert not out[:, -1].any()


@every_model
def test_any_predictor_gives_a_finite_answer_and_nan_gives_nan(model):
    wild = [-1e300, -1e9, -700, -90, -35, -1e-9, 0, 3, 19, 55, 700, 1e300]
    most = model.family.max_trials
    pairs = [
        (0, 1),
        (0, 2),
        (1, 2),
        (2, 2),
        (3, 10),
        (5, 10),
        (0, most),
        (1, most),
        (most / 2, most),
        (most, most),
    ]
    axes = [wild if component != "zi" else [-1e300, 0, 1e300] for component in model.components]
    table = np.array([(*pair, *values) for pair in pairs for values in product(*axes)]).T.copy()
    rows, predictors = model.on(Counts(table[0], table[1])), table[2:]
    out = rows(predictors, 3)
    assert np.isfinite(out).all()
    assert out[0].max() < 1e-5
    for axis in range(len(predictors)):
        broken = np.full((len(predictors), 3), -1.0)
        broken[axis] = np.nan
        assert np.isnan(model.on(Counts(np.array([0.0, 2, 5]), np.full(3, 5.0)))(broken, 3)[0]).all()
        assert np.isnan(model.moments(5, broken).variance).all()
        assert np.isnan([model.cdf(1, 5, broken), model.quantile(0.5, 5, broken)]).all()
        assert np.isnan(model.draw(np.random.default_rng(0), 5, broken)).all()


@every_model
def test_limits_are_reached(model):
    for n, (axis, component), side in product([2.0, 11.0, 1e9], enumerate(model.components), [0, 1]):
        if component == "cond" and side == 1 and (model.link.name == "log"):
            continue  # the wall, or no limit at all
        predictors = predictors_at(model, n, 0.4321, 0.5, 2)
        predictors[axis] = model.components[component].limits[side] * np.array([1, 1.5])
        y = np.floor(n * 0.4321)  # a count that keeps its probability in the limit
        if component == "cond":
            y = side * n
        elif (component, side) in [("disp", 0), ("zi", 1)]:
            y = 0
        value = model.on(Counts(np.full(2, y), np.full(2, n)))(predictors, 0)[0]
        assert value[0] == pytest.approx(value[1], abs=1e-10)
        infinite = predictors.copy()
        infinite[axis] = np.inf if side else -np.inf
        assert_allclose(model.moments(n, predictors), model.moments(n, infinite), rtol=1e-9, atol=1e-10 * n)


@pytest.mark.parametrize("name", BOUNDED)
def test_log_link_peaks_at_the_wall(name):
    model = Likelihood.named(name, "log")
    predictors = predictors_at(model, 10, 0.5, 1.0, 401)
    predictors[0] = np.linspace(-1e-5, 1e-5, 401)
    value, slope = model.on(Counts(np.full(401, 10.0), np.full(401, 10.0)))(predictors, 1)[:2]
    assert abs(predictors[0, value.argmax()]) < 1.1e-6
    assert value.max() == pytest.approx(0, abs=1e-5)
    assert_allclose(np.diff(value) / 5e-8, (slope[1:] + slope[:-1]) / 2, atol=1e-4)


@every_family
def test_weights_threads_and_pickling_change_nothing(model):
    rng = np.random.default_rng(3)
    size = 2 * model.family.grain + 7
    n, weights = rng.integers(1, 50, size).astype(float), rng.integers(0, 4, size).astype(float)
    predictors = predictors_at(model, n, rng.uniform(0.1, 0.9, size), 0.3, size)
    counts = Counts(model.draw(rng, n, predictors), n)
    copy = pickle.loads(pickle.dumps(model))
    assert {copy} == {model}
    whole = copy.on(Counts(counts.successes, n, weights))(predictors, 3)
    last = model.on(counts.take(slice(-40, None)))(predictors[:, -40:].copy(), 3)
    assert_allclose(whole[:, -40:], last * weights[-40:], rtol=1e-11, atol=1e-12)
    assert np.isfinite(model.on(counts)(model.start(counts), 3)).all()


@pytest.mark.parametrize("link", MEAN_LINKS.values(), ids=MEAN_LINKS)
def test_links_invert(link):
    mu = np.array([1e-12, 0.01, 0.5, 0.93])
    eta = link.forward(mu)
    assert_allclose(link.inverse(eta), mu, rtol=1e-12)
    step = 1e-6 * (1 + np.abs(eta))
    assert_allclose(
        (link.inverse(eta + step) - link.inverse(eta - step)) / (2 * step), link.slope(eta), rtol=1e-7
    )
    assert_array_equal(link.inverse(link.forward(np.array([0.0, 1.0]))), [0, 1])


@pytest.mark.parametrize("name", [name for name in NAMES if FAMILIES[name].dispersions])
def test_dispersion_for_gives_about_that_variance(name):
    model = Likelihood.named(name)
    predictors = predictors_at(model, 500, 0.3, model.dispersion_for(3.0, 500))
    reference = 150 * (0.7 if model.family.bounded else 1)
    assert model.moments(500, predictors).variance[0] / reference == pytest.approx(3, rel=0.02)
    assert_array_equal(
        model.dispersion.scale.inverse(np.array([-np.inf, np.inf])),
        [1, 0] if name == "betabinomial" else [0, np.inf],
    )


def test_packing():
    assert packed_index(2, 0) == 0
    assert packed_index(2, 2).tolist() == [[3, 4], [4, 5]]
    assert packed_index(2, 3)[1, 0, 1] == 8
    assert packed_index(3, 3)[2, 2, 2] == 19


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("gaussian",), "family='gaussian' is not known"),
        (("cmb", "sqrt"), "link='sqrt' is not known"),
        (("compois", "logit"), "Use link='log'"),
        (("betabinomial", None, "identity"), "use family='cmb'"),
        (("binomial", None, "identity"), "use family='cmb'"),
    ],
)
def test_impossible_requests_are_refused(arguments, words):
    with pytest.raises(OutofError, match=words):
        Likelihood.named(*arguments)


def test_aliases():
    assert Likelihood.named("combinomial") == Likelihood.named("compbinomial") == Likelihood.named("cmb")
