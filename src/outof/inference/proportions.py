"""Two analyses of the proportions y / n that give every row the same weight, whatever its n."""

from dataclasses import replace

import numpy as np

from outof.arrays import Counts, FloatArray, is_nested
from outof.basis import orthogonalise
from outof.errors import OutofError
from outof.formula import Design
from outof.formula.groups import Clusters
from outof.inference.fitted import Fitted, fit_design
from outof.inference.reference.distribution import critical_value, two_sided_p
from outof.inference.reference.robust import robust
from outof.inference.reference.sandwich import pooled_variance, robust_variance
from outof.inference.wald import Inferred
from outof.options import Options

_NO_SCATTER = 1e-20  # a variance that is only rounding error


def donor_level(design: Design, options: Options, column: int, level: float) -> Inferred:
    """A logit fit to the proportions, with HC2 standard errors, or CR2 ones by a random effect's group."""
    fitted, clusters = _fit_proportions(design, options), _clusters(design)
    estimates = fitted.estimates
    linear = estimates.coefficients("cond")
    if not np.isfinite(linear.value[column]):
        return _inferred(linear.value[column], np.nan, np.nan, options, level)
    if not estimates.converged:
        raise OutofError("The fit to the proportions did not converge.")
    reference = robust(estimates, replace(fitted.design, clusters=clusters), is_asymptotic=False)
    gradient = linear.gradient[column]
    (df,) = reference.df(gradient[None])
    variance = np.nan if np.isnan(df) else gradient @ reference.covariance @ gradient
    return _inferred(linear.value[column], _checked(variance, gradient), df, options, level)


def arcsine(design: Design, options: Options, column: int, level: float) -> Inferred:
    """Least squares on asin √(y / n). With random effects its standard errors are CR2 ones."""
    part, counts, clusters = design.parts["cond"], design.counts, _clusters(design)
    if part.offset.any():
        raise OutofError("An offset on the link scale has no counterpart on the arcsine scale.")
    basis = orthogonalise(part.matrix)
    if not basis.kept[column]:
        return _inferred(np.nan, np.nan, np.nan, options, level)
    matrix, function = part.matrix @ basis.transform, basis.transform[column]
    angles, weighted = np.arcsin(np.sqrt(counts.successes / counts.trials)), matrix.T * counts.frequencies
    coefficients = np.linalg.solve(weighted @ matrix, weighted @ angles)
    scatter = matrix, angles - matrix @ coefficients, counts.frequencies, function
    variance, df = robust_variance(*scatter, clusters.codes) if clusters else pooled_variance(*scatter)
    return _inferred(function @ coefficients, _checked(variance, function), df, options, level)


def _fit_proportions(design: Design, options: Options) -> Fitted:
    """The binomial score equations hold for fractions of one trial, too."""
    counts, fixed = design.counts, design.without_random()
    fractions = Counts(counts.successes / counts.trials, np.ones(len(counts)), counts.weights)
    plain = replace(fixed, counts=fractions, parts={"cond": fixed.parts["cond"]})
    return fit_design(plain, Options(options.formula, "binomial", link=options.link, inference="asymptotic"))


def _clusters(design: Design) -> Clusters | None:
    """The grouping that holds every other, so that its levels are independent."""
    terms = sorted(design.parts["cond"].random, key=lambda term: len(term.levels))
    if not terms:
        return None
    outer = terms[0]
    for term in terms[1:]:
        if not is_nested(term.codes, outer.codes):
            raise OutofError(f"It needs independent units, and {outer.group} and {term.group} are crossed.")
    return Clusters(outer.group, list(outer.levels), outer.codes)


def _checked(variance: float, function: FloatArray) -> float:
    if not variance > _NO_SCATTER * (function @ function):
        raise OutofError("The replicates are too few, or too alike, to show how much they vary.")
    return variance


def _inferred(estimate: float, variance: float, df: float, options: Options, level: float) -> Inferred:
    value, se = np.array([estimate]), np.sqrt([variance])
    dfs = np.array([np.inf if options.inference == "asymptotic" else df])
    margin = critical_value(level, dfs) * se
    return Inferred(value, se, value / se, dfs, two_sided_p(value / se, dfs), value - margin, value + margin)
