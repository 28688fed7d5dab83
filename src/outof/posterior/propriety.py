"""Refuse a posterior that has no finite integral: a flat direction along which the likelihood never dies."""

from collections.abc import Iterator

import numpy as np

from outof.arrays import FloatArray
from outof.basis import orthogonalise
from outof.engine.boundaries.separation import find_separation
from outof.errors import OutofError, listed
from outof.posterior.bayesian_model import BayesianModel


def check_proper(bayesian: BayesianModel) -> None:
    for component in bayesian.design.parts:
        if not (flat := dict(_flat_directions(bayesian, component))):
            continue
        names, observed = listed(flat), bayesian.weights > 0
        if component != "cond":
            raise OutofError(
                f"The posterior is improper: {names} has a flat prior, and the likelihood levels off as the "
                f"{component} predictor grows. Use rw1() or ar1() there."
            )
        matrix = np.transpose(list(flat.values()))[observed]
        basis = orthogonalise(matrix)
        if not basis.kept.all():
            raise OutofError(
                f"The posterior is improper: the data cannot tell {names} apart, and their priors are flat. "
                "Remove one, or give the coefficient a Normal prior."
            )
        if _runs_away(bayesian, matrix @ basis.transform):
            raise OutofError(
                f"The posterior is improper: {_cause(bayesian)}, so nothing bounds {names} "
                "under a flat prior. "
                'Give it a proper one, as in priors={"intercept": outof.priors.Normal(0, sd=5)} or '
                'control={"fixed": {"prec.intercept": 0.04}}; for a trend, use rw1().'
            )


def _flat_directions(bayesian: BayesianModel, component: str) -> Iterator[tuple[str, FloatArray]]:
    part = bayesian.design.parts[component]
    for column in np.flatnonzero(bayesian.coefficient_priors[component].flat):
        yield part.names[column], part.matrix[:, column]
    for term in bayesian.model.terms:
        yield from term.flat_directions() if term.component == component else ()


def _runs_away(bayesian: BayesianModel, columns: FloatArray) -> bool:
    """Whether some direction lowers only rows with y = 0, and raises only rows with y = n."""
    counts, likelihood = bayesian.model.counts.take(bayesian.weights > 0), bayesian.likelihood
    # Where the link reaches a proportion of 1, the likelihood falls past it even for y = n.
    can_rise = likelihood.family.bounded and not likelihood.link.reaches_one
    sides = ((counts.successes == counts.trials) & can_rise).astype(int) - (counts.successes == 0)
    silent = (sides < 0) & likelihood.zero_inflated  # a zero may be an extra one, whatever its mean is
    return bool(find_separation(columns.T, np.where(silent, 0, sides), silent).null.shape[1])


def _cause(bayesian: BayesianModel) -> str:
    counts = bayesian.model.counts.take(bayesian.weights > 0)
    if not counts.successes.any():
        return "every count is zero"
    if (counts.successes == counts.trials).all():
        return "every count equals its trials"
    if bayesian.likelihood.zero_inflated:
        return "the zeros could all be extra ones"
    return "the counts of 0 and of n are separated from the others"
