"""Gradients and information against finite differences, and values against direct integration."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import expit
from simulated import RESPONSE, herds

import outof
from outof.engine.integrate.integrator import Laplace, Propagation, Quadrature, TreeLattice, VectorQuadrature
from outof.engine.integrate.laplace import LaplaceObjective
from outof.engine.integrate.next_term import next_term
from outof.engine.model import build_model
from outof.engine.optimise.starts import first_start
from outof.options import Options

MODELS = [
    ("x + arm", {"dispformula": "~ arm", "ziformula": "~ x"}),
    ("x + (1 | id)", {"family": "cmb", "dispformula": "~ arm"}),
    ("x + (1 | id)", {"family": "compois"}),
    ("x + (x | id)", {"link": "cloglog"}),
    ("x + (x || id) + (1 | site)", {"family": "binomial", "weights": "n"}),
    ("x + (1 | site/id)", {"family": "binomial", "link": "probit"}),
    ("x + cs(0 + arm | id)", {}),
    ("x + ar1(0 + time | id) + (1 | site)", {}),
    ("x + (1 | id)", {"family": "cmb", "dispformula": "~ (1 | site)", "ziformula": "~ (1 | id)"}),
]


def model_and_point(terms, arguments):
    options = Options(RESPONSE + terms, **arguments)
    model = build_model(options.design(herds(zeros=0.1 * ("ziformula" in arguments))), options.likelihood())[
        0
    ]
    return model, first_start(model) + np.random.default_rng(0).normal(0, 0.05, model.size)


def check_derivatives(objective, parameters, tolerance=1e-4):
    point = objective.at(parameters)
    pairs = [
        (objective.at(parameters + h), objective.at(parameters - h)) for h in 1e-5 * np.eye(len(parameters))
    ]
    slopes = np.array([(up.value - down.value) / 2e-5 for up, down in pairs])
    curvature = np.array([(down.gradient - up.gradient) / 2e-5 for up, down in pairs])
    np.testing.assert_allclose(point.gradient, slopes, atol=1e-6 * np.abs(slopes).max())
    np.testing.assert_allclose(
        objective.information(point), curvature, atol=tolerance * np.abs(curvature).max()
    )


@pytest.mark.parametrize(("terms", "arguments"), MODELS)
def test_laplace_derivatives(terms, arguments):
    model, parameters = model_and_point(terms, arguments)
    check_derivatives(Laplace().objective(model), parameters)


@pytest.mark.parametrize(("terms", "arguments"), MODELS[:1] + MODELS[3:4] + MODELS[7:8])
def test_restricted_derivatives(terms, arguments):
    model, parameters = model_and_point(terms, arguments)
    check_derivatives(LaplaceObjective(model.integrating((0,))), parameters[model.spans[0].stop :])


@pytest.mark.parametrize("method", [Quadrature(2), Quadrature(5), Quadrature(15, refined=True)])
@pytest.mark.parametrize(
    ("terms", "arguments"), [MODELS[1], ("x + (0 + x | id)", {}), ("x", {"dispformula": "~ (1 | id)"})]
)
def test_quadrature_derivatives(terms, arguments, method):
    model, parameters = model_and_point(terms, arguments)
    check_derivatives(method.objective(model), parameters)


def test_default_quadrature_is_the_integral_where_laplace_is_not():
    rng = np.random.default_rng(3)
    unit = np.repeat(np.arange(60), 3)
    data = {"y": rng.binomial(1, expit(-1 + rng.normal(0, 3, 60)[unit])), "id": unit}
    fit = outof.fit("y ~ (1 | id)", data, "binomial")
    intercept, sd = fit.fixef()["estimate"].item(), fit.varcorr()["ml_estimate"].item()

    def level(ones):
        return integrate.quad(
            lambda u: (
                expit(intercept + sd * u) ** ones
                * expit(-intercept - sd * u) ** (3 - ones)
                * stats.norm.pdf(u)
            ),
            -10,
            10,
        )[0]

    exact = sum(np.log(level(ones)) for ones in np.bincount(unit, data["y"]))
    assert fit.loglik == pytest.approx(exact, abs=0.01)
    assert abs(fit.update(nagq=1).loglik - exact) > 0.2
    assert "adaptive quadrature" in fit.summary()


SERIES = "x + ar1(0 + factor(time) | id)"
EXACT = [
    (TreeLattice(1), "x + (1 | site/id)", {"family": "cmb", "dispformula": "~ arm"}),
    (TreeLattice(1), SERIES, {"link": "cloglog", "ziformula": "~ 1", "weights": "n"}),
    (VectorQuadrature(), "x + (x | id)", {"link": "probit"}),
    (VectorQuadrature(), "x + (1 | id)", {"dispformula": "~ (1 | id)"}),
    (VectorQuadrature(dimensions=3), "x + cs(0 + arm | id)", {"family": "binomial"}),
]


@pytest.mark.parametrize(("method", "terms", "arguments"), EXACT)
def test_derivatives_of_the_exact_rules(method, terms, arguments):
    model, parameters = model_and_point(terms, arguments)
    check_derivatives(method.objective(model), parameters, 2e-3)


def slopes_of(function, parameters, step):
    nudges = step * np.eye(len(parameters))
    return np.array([function(parameters + h) - function(parameters - h) for h in nudges]) / (2 * step)


@pytest.mark.parametrize(("terms", "arguments"), MODELS[3:])
def test_propagation_gradient(terms, arguments):
    model, parameters = model_and_point(terms, arguments)
    objective = Propagation().objective(model)
    slopes = slopes_of(lambda at: objective.at(at).value, parameters, 1e-3)
    np.testing.assert_allclose(objective.at(parameters).gradient, slopes, atol=1e-3 * np.abs(slopes).max())


@pytest.mark.parametrize(("method", "terms", "arguments"), EXACT)
def test_the_next_term_is_most_of_what_laplace_misses(method, terms, arguments):
    model, parameters = model_and_point(terms, arguments | {"weights": None, "ziformula": "~ 0"})
    laplace = Laplace().objective(model).at(parameters)
    exact = replace(method, refinement=3).objective(model).at(parameters)
    value, gradient = next_term(model, laplace)
    missed = exact.gradient - laplace.gradient
    assert value == pytest.approx(exact.value - laplace.value, rel=0.15)
    np.testing.assert_allclose(gradient, missed, atol=0.15 * np.abs(missed).max())
