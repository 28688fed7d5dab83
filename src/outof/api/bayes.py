"""`outof.bayes` and `outof.inla`."""

from collections.abc import Mapping
from typing import Any

from outof.api.results.posterior import Posterior
from outof.errors import OutofError
from outof.options import Options
from outof.posterior.bayesian_model import Conventions
from outof.posterior.pyinla import translate
from outof.priors import Prior


def bayes(
    formula: str,
    data: Any,
    family: str | None = None,
    *,
    trials: Any = None,
    link: str | None = None,
    dispformula: str = "~ 1",
    displink: str = "log",
    ziformula: str = "~ 0",
    weights: Any = None,
    priors: Mapping[str, Prior] | None = None,
) -> Posterior:
    """The posterior of a regression for y out of n, by deterministic integration.

    The arguments are those of `outof.fit`. A formula may also hold the walks `rw1(t)` and `rw2(t)`, and a row
    whose response is missing is predicted.

    Args:
        priors: From `outof.priors`, by name: a coefficient or fixed term, "intercept", "fixed" (all slopes),
            "rho", "nu", "zi", a random term's group, "sd" (all of them), or "cor:" and a group. Names in the
            other formulas start with "disp:" or "zi:".

    Raises:
        OutofError: The input or a prior cannot be used, or the posterior is improper.
    """
    options = Options.of(
        formula,
        family,
        trials=trials,
        link=link,
        dispformula=dispformula,
        displink=displink,
        ziformula=ziformula,
        weights=weights,
    )
    if options.is_quasi:
        raise OutofError(
            'The quasi-binomial has no likelihood, and so no posterior. Use family="betabinomial".'
        )
    return Posterior.of(options, data, priors, Conventions())


def inla(
    model: Mapping[str, Any],
    family: str,
    data: Any,
    Ntrials: Any = None,
    control: Mapping[str, Any] | None = None,
    verbose: bool = False,
    **unsupported: Any,
) -> Posterior:
    """`outof.bayes` in pyINLA's words, with pyINLA's default priors.

    Args:
        model: "response", "fixed" (a list of columns) and "random" (a list of dicts with "id", "model",
            "constr", "scale.model" and "hyper").
        family: "binomial", "betabinomial" or "cmb".
        Ntrials: An array, a number or a column's name; by default 1.
        control: "fixed", "family", "compute" and "predictor".
        verbose: Accepted, and there is nothing to print.
    """
    for name in unsupported:
        raise OutofError(f"The argument {name!r} is not supported. Remove it, or use outof.bayes.")
    call = translate(model, family, data, control)
    return Posterior.of(
        Options(call.formula, family, Ntrials, call.link), data, call.priors, call.conventions
    )
