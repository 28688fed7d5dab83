"""`outof.fit`."""

from typing import Any

from outof.api.results.fit import Fit
from outof.options import Options


def fit(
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
    reml: bool = False,
    nagq: int | str = "auto",
    inference: str = "small-sample",
) -> Fit:
    """Fit a regression for y out of n by maximum likelihood.

    Args:
        formula: As in R: "cbind(y, n - y) ~ group + (1 | id)".
        data: A pandas, polars or pyarrow table, or a dict of columns.
        family: "betabinomial", "binomial", "cmb", "compois" or "quasibinomial". By default the
            beta-binomial, or the binomial where ρ cannot be told from something else.
        trials: A column's name, an array or a number, where the response is counts or proportions.
        link: "logit" (the default), "probit", "cloglog", "cauchit" or "log" (that of "compois").
        dispformula: Models log φ or log ν. Larger means less variable.
        displink: "identity" lets the CMB's ν go below zero.
        ziformula: Models the logit of the probability of an extra zero.
        weights: How often each row occurred: a column's name or an array.
        reml: Integrate the mean coefficients out.
        nagq: Quadrature nodes for one scalar random effect. 1 is Laplace; "auto" takes enough.
        inference: "small-sample" gives t and F tests that keep their level with few donors or groups;
            "asymptotic" gives z and χ² tests.

    Raises:
        OutofError: The input or the request cannot be used; the message says why.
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
        reml=reml,
        nagq=nagq,
        inference=inference,
    )
    return Fit.of(options, data)
