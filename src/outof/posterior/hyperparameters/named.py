"""The quantities that a posterior reports, under INLA's names."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from outof.arrays import FloatArray
from outof.posterior.draws import Draws
from outof.posterior.functions import Effects, Functions
from outof.posterior.marginals.quantiles import SCORES, Marginals, of_points
from outof.posterior.priors.coefficients import INTERCEPT
from outof.posterior.priors.variances import Covariance
from outof.posterior.problem import Problem

_CONSTANT_NAMES = {"rho": "overdispersion for the {} observations", "nu": "nu for the {} observations"}
_COEFFICIENT_NAMES = {"disp": "Dispersion coefficient {}", "zi": "Zero-inflation coefficient {}"}
PRECISION = "Precision for "


@dataclass(frozen=True)
class Hyperparameter:
    """A monotone function of a coefficient, or of one of a random term's sds and correlations."""

    name: str
    source: str | int  # a component, or a term
    index: int
    function: Callable[[FloatArray], FloatArray] = np.positive
    rising: bool = True

    def prior(self, problem: Problem) -> Marginals:
        if isinstance(self.source, str):
            own = problem.coefficients[self.source]
            plain = normal_marginals(own.origin[[self.index]], own.sds[[self.index]])
        else:
            term = problem.covariances[self.source]
            # Under LKJ every correlation is distributed as the first.
            scale, grid = term.scales[min(self.index, term.slots)], np.linspace(-40, 40, 40_001)
            assert not isinstance(scale, float)
            plain = of_points(scale.value(grid)[None], softmax(scale.log_density(grid)))
        return plain.transformed(self.function, self.rising)

    def drawn(self, draws: Draws) -> FloatArray:
        problem = draws.solution.problem
        if isinstance(self.source, str):
            return self.function(draws.of(coefficient_functions(problem, self.source))[:, self.index])
        values = problem.covariances[self.source].values(draws.hyper[:, problem.spans[self.source]])
        return self.function(values[:, self.index])


def hyperparameters(problem: Problem) -> list[Hyperparameter]:
    """INLA's rows, and then the standard deviations. Fixed ones are left out."""
    rows = [own for component in list(problem.design.parts)[1:] for own in _family_rows(problem, component)]
    sds = []
    for source, term in enumerate(problem.covariances):
        for index, (label, scale) in enumerate(zip(term.labels, term.scales, strict=True)):
            if isinstance(scale, float):
                continue
            if index < term.slots:
                rows.append(Hyperparameter(PRECISION + label, source, index, _precision, False))
                sds.append(Hyperparameter(f"SD for {label}", source, index))
            else:
                rows.append(Hyperparameter(f"Rho for {label}", source, index))
    return rows + sds


def coefficient_functions(problem: Problem, component: str) -> Functions:
    return Functions.of_coefficients(component, np.eye(len(problem.design.parts[component].names)))


def effect_functions(problem: Problem, index: int) -> tuple[pd.DataFrame, Functions]:
    """Each effect of a random term, and its labels: `ID`, then `group` or `term` if it needs them."""
    own = problem.covariances[index]
    term, width = own.term, len(own.term.names)
    codes, within = np.divmod(np.arange(len(term.levels) * width), width)
    if term.times is None:
        effects = Effects(index, codes, np.zeros_like(codes), np.eye(width)[within])
    else:
        effects = Effects(index, codes, within, np.ones((len(codes), 1)))
    matrix = np.zeros((len(codes), len(problem.design.parts[own.component].names)))
    labels = _effect_labels(own, np.asarray(term.levels)[codes], np.array(term.names, object)[within])
    return labels, Functions(own.component, matrix, np.zeros(len(codes)), (effects,))


def normal_marginals(means: FloatArray, sds: FloatArray) -> Marginals:
    return Marginals(SCORES[None], np.ones((1, len(SCORES)))).scaled(sds, means)


def _effect_labels(own: Covariance, levels: FloatArray, names: FloatArray) -> pd.DataFrame:
    if own.term.times is None:
        labels = {"ID": levels} | ({"term": names} if own.slots > 1 else {})
    else:
        labels = {"ID": names} | ({"group": levels} if len(own.term.levels) > 1 else {})
    table = pd.DataFrame(labels)
    numbers = pd.to_numeric(table["ID"], errors="coerce")
    if numbers.notna().all() and (numbers.astype(str).str.removesuffix(".0") == table["ID"]).all():
        table["ID"] = numbers
    return table


def _family_rows(problem: Problem, component: str) -> Iterator[Hyperparameter]:
    names, likelihood = problem.design.parts[component].names, problem.likelihood
    for index in np.flatnonzero(problem.coefficients[component].sds > 0).tolist():
        if names != (INTERCEPT,):
            yield Hyperparameter(_COEFFICIENT_NAMES[component].format(names[index]), component, index)
        elif component == "zi":
            yield Hyperparameter("zero-probability parameter", component, index, expit)
        else:
            kind = str(likelihood.family.dispersion)
            name = _CONSTANT_NAMES[kind].format(likelihood.family.name)
            yield Hyperparameter(name, component, index, likelihood.dispersion, kind != "rho")


def _precision(sd: FloatArray) -> FloatArray:
    return sd**-2
