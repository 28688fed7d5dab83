"""From a design and its priors to a posterior, under default priors that are wide enough for the data."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from outof.engine.fit import estimate
from outof.engine.model import build_model
from outof.families import MEAN, Likelihood
from outof.formula import Design
from outof.posterior.bayesian_model import BayesianModel, Conventions, build_bayesian_model
from outof.posterior.joint import JointPosterior
from outof.posterior.reported import ReportedQuantities
from outof.priors import Prior
from outof.progress import progress_of

_SUSPECT_GAP = 1.0  # of a `Pull`: the prior moves an estimate by a standard error
_MOST_SDS = 3  # of the default prior, that a row's predictor may lie from the middle of their range
_RARE = 1000  # an unbounded count is taken as one out of this many times the largest


def integrate(
    design: Design,
    likelihood: Likelihood,
    priors: Mapping[str, Prior] | None,
    conventions: Conventions,
    progress: bool,
) -> ReportedQuantities:
    """A normal prior has no tail to give way, so a default one that holds a real effect back is widened."""
    with progress_of("Integrating", None, progress, "points") as advance:
        bayesian = build_bayesian_model(design, likelihood, priors, conventions)
        reported = ReportedQuantities(JointPosterior.of(bayesian, advance))
        is_default = bayesian.coefficient_priors["cond"].stated.is_default
        pulls = [pull for column, pull in reported.fixed_pulls.items() if is_default[column]]
        is_suspect = any(pull.gap > _SUSPECT_GAP or any(pull.open_sides) for pull in pulls)
        if is_suspect and (widening := _widening(bayesian)) > 1:
            bayesian = build_bayesian_model(design, likelihood, priors, conventions, widening)
            reported = ReportedQuantities(JointPosterior.of(bayesian, advance))
    return reported


def _widening(bayesian: BayesianModel) -> float:
    """Enough to put every row of a binomial fit within half a prior sd, if any lies past `_MOST_SDS`.

    Doses of 1 to 1,000 need it if the whole response lies below 10. Separation as a rule does not, since the
    fit has Firth's penalty.
    """
    observed, design, link = bayesian.weights > 0, bayesian.design, bayesian.likelihood.link
    counts, part = bayesian.model.counts.take(observed), design.parts["cond"].take(observed)
    if not bayesian.likelihood.family.bounded:
        counts = replace(counts, trials=np.full(len(counts), _RARE * (counts.successes.max() + 1)))
    binomial = Likelihood.named("binomial", "logit" if link.name == "log" else link.name)
    model, bases = build_model(
        replace(design, counts=counts, parts={"cond": replace(part, random=())}), binomial
    )
    predictor = estimate(model, bases, None, firth=True).predictors[MEAN]
    sds = float(np.ptp(predictor - part.offset)) / 2 / binomial.components["cond"].prior_spread
    return 2 * sds if sds > _MOST_SDS else 1.0
