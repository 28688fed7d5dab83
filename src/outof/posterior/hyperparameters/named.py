"""The hyperparameters as they are reported, under INLA's names and on their natural scales."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import softmax

from outof.arrays import FloatArray
from outof.estimands.expectations import coefficients
from outof.posterior.bayesian_model import BayesianModel
from outof.posterior.draws import Draws
from outof.posterior.marginals.quantiles import SCORES, Marginals, of_points
from outof.posterior.priors.coefficients import INTERCEPT
from outof.terms import RandomTerm

# INLA's names for a parameter that is the same in every row.
_CONSTANT_NAMES = {
    "rho": "overdispersion for the {family} observations",
    "zprob": "zero-probability parameter",
}
PRECISION = "Precision for "
_PRIOR_GRID = -40, 40, 40_001  # of a transformed prior: wide, for the long tail of a vague Gamma


@dataclass(frozen=True)
class Hyperparameter:
    """A monotone function of a coefficient, or of one of a random term's sds and correlations."""

    name: str
    source: str | int  # a component, or a term
    index: int
    function: Callable[[FloatArray], FloatArray] = np.positive
    rising: bool = True

    def prior(self, bayesian: BayesianModel) -> Marginals:
        if isinstance(self.source, str):
            normal = bayesian.coefficient_priors[self.source]
            plain = normal_marginals(normal.origin[[self.index]], normal.sds[[self.index]])
        else:
            term_prior = bayesian.term_priors[self.source]
            # Under LKJ every correlation is distributed as the first.
            prior = term_prior.priors[min(self.index, term_prior.term.sd_count)]
            grid = np.linspace(*_PRIOR_GRID)
            assert not isinstance(prior, float)
            plain = of_points(prior.value(grid)[None], softmax(prior.log_density(grid)))
        return plain.transformed(self.function, self.rising)

    def drawn(self, draws: Draws) -> FloatArray:
        bayesian = draws.joint.bayesian
        if isinstance(self.source, str):
            return self.function(draws.of(coefficients(bayesian.design, self.source))[:, self.index])
        values = bayesian.term_priors[self.source].values(draws.hyper[:, bayesian.spans[self.source]])
        return self.function(values[:, self.index])


def hyperparameters(bayesian: BayesianModel) -> list[Hyperparameter]:
    """INLA's rows, and then the standard deviations. Fixed ones are left out."""
    rows = [row for name in bayesian.design.parts if name != "cond" for row in _family_rows(bayesian, name)]
    sds = []
    for source, term_prior in enumerate(bayesian.term_priors):
        term = term_prior.term
        for index, (label, prior) in enumerate(zip(term.parameter_labels, term_prior.priors, strict=True)):
            if isinstance(prior, float):
                continue
            if index < term.sd_count:
                rows.append(Hyperparameter(PRECISION + label, source, index, lambda sd: sd**-2, rising=False))
                sds.append(Hyperparameter(f"SD for {label}", source, index))
            else:
                rows.append(Hyperparameter(f"Rho for {label}", source, index))
    return rows + sds


def normal_marginals(means: FloatArray, sds: FloatArray) -> Marginals:
    return Marginals(SCORES[None], np.ones((1, len(SCORES)))).scaled(sds, means)


def effect_labels(term: RandomTerm) -> pd.DataFrame:
    """For each effect: `ID`, then `group` or `term` if an ID has several."""
    levels = np.repeat(np.asarray(term.design.levels), term.width)
    names = np.tile(np.array(term.design.names, object), term.levels)
    if term.is_series:
        labels = {"ID": names} | ({"group": levels} if term.levels > 1 else {})
    else:
        labels = {"ID": levels} | ({"term": names} if term.slots > 1 else {})
    table = pd.DataFrame(labels)
    numbers = pd.to_numeric(table["ID"], errors="coerce")
    if numbers.notna().all() and (numbers.astype(str).str.removesuffix(".0") == table["ID"]).all():
        table["ID"] = numbers
    return table


def _family_rows(bayesian: BayesianModel, name: str) -> Iterator[Hyperparameter]:
    """A dispersion or a probability of extra zeros, or its coefficients where it has a formula."""
    columns, component = bayesian.design.parts[name].names, bayesian.likelihood.components[name]
    for index in np.flatnonzero(bayesian.coefficient_priors[name].sds > 0).tolist():
        if columns == (INTERCEPT,):
            title = _CONSTANT_NAMES.get(component.parameter, "{parameter} for the {family} observations")
            title = title.format(parameter=component.parameter, family=bayesian.likelihood.family.name)
            yield Hyperparameter(title, name, index, component.scale.inverse, component.scale.rising)
        else:
            title = f"{component.title.removesuffix(' model')} coefficient {columns[index]}"
            yield Hyperparameter(title, name, index)
