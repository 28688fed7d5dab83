"""Whether the mean is curved where the model has it straight: score tests of added squares.

The square of the whole predictor is Pregibon's (1980) test of the link.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from outof.arrays import FloatArray
from outof.basis import pseudo_inverse
from outof.diagnostics.moments import Evidence
from outof.diagnostics.spread import variance_ratio
from outof.diagnostics.verdict import LEVEL, Verdict, smallest
from outof.families import MEAN
from outof.inference.fitted import Fitted
from outof.inference.linearised import understatement
from outof.inference.reference.robust import row_scores, units_of

_NEW_SHARE = 1e-7  # of a square's information, below which the model already holds it
_AT_END = 1e-9  # of a column's range; one with no value between its ends has no square of its own
_SAME_TEST = 0.999  # the squared correlation at which two scores are one test under two names


def _squares(evidence: Evidence) -> Iterator[tuple[str | None, FloatArray]]:
    """Of each numeric main effect; then, unnamed, of the whole predictor."""
    part, estimates = evidence.fitted.part("cond"), evidence.fitted.estimates
    simple = [term for term in part.terms if len(term.columns) == len(term.factors) == 1]
    whole = estimates.parameters[estimates.model.spans[MEAN]] @ evidence.linear.columns
    if part.curves:
        whole = whole + (estimates.without_effects - estimates.model.fixed(estimates.parameters))[MEAN]
    for name, column in [*((term.label, part.matrix[:, term.columns[0]]) for term in simple), (None, whole)]:
        margin = _AT_END * np.ptp(column)
        if ((column > column.min() + margin) & (column < column.max() - margin)).any():
            yield name, ((column - column.mean()) / column.std()) ** 2


def _scores(evidence: Evidence, added: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The score of the design's and the added columns, random effects integrated out, and its covariance.

    The latent variables' own score Λ'Z'ℓ' − Qu has mean zero given the data. Subtracting the part of it that
    mimics a column leaves a score that hardly changes from one draw to the next.
    """
    linear, fitted, frequencies = evidence.linear, evidence.fitted, evidence.counts.frequencies
    columns = np.vstack([linear.columns, added])
    absorbed = linear.absorb(columns)
    left = linear.subtract(columns, absorbed)
    scores = left @ (frequencies * evidence.observed_scores[MEAN].mean(axis=0))
    inflation = fitted.estimates.scale or np.fmax(variance_ratio(evidence), 1)
    weights = frequencies * (evidence.simulated_scores[MEAN] ** 2).mean(axis=0) * inflation
    covariance = left * weights @ left.T * understatement(fitted)
    if linear.latent:
        weighted = absorbed @ linear.latent.prior_precision
        scores += weighted @ evidence.draws.latent.mean(axis=0)
        units = min((term.levels * term.width for term in linear.model.varying_terms), default=None)
        covariance += weighted @ absorbed.T * understatement(fitted, units)
    return scores, covariance


def _robust_statistics(fitted: Fitted, columns: FloatArray) -> FloatArray:
    """The generalised score test (Boos, 1992), whose variance is the scatter of the clusters' scores."""
    units = units_of(fitted.design)
    scores = units.scores(columns, row_scores(fitted.estimates)[MEAN])
    return np.asarray(units.repeats @ scores / np.sqrt(units.repeats @ scores**2))


def curvature(evidence: Evidence) -> Verdict:
    """The square that the data ask for most, allowing for how many were tried."""
    nothing = Verdict("The model has no straight line that could bend.")
    if not (squares := dict(_squares(evidence))):
        return nothing
    scores, covariance = _scores(evidence, np.array(list(squares.values())))
    held, added = slice(len(evidence.linear.columns)), slice(len(evidence.linear.columns), None)
    slopes = covariance[added, held] @ pseudo_inverse(covariance[held, held])
    left = covariance[added, added] - slopes @ covariance[held, added]
    variances = np.where(left.diagonal() > _NEW_SHARE * covariance.diagonal()[added], left.diagonal(), np.nan)
    if (left[-1, :-1] ** 2 > _SAME_TEST * variances[-1] * variances[:-1]).any():
        variances[-1] = np.nan
    if evidence.fitted.options.robust_argument:
        efficient = np.array(list(squares.values())) - slopes @ evidence.linear.columns
        statistics = np.where(np.isnan(variances), np.nan, _robust_statistics(evidence.fitted, efficient))
    else:
        statistics = (scores[added] - slopes @ scores[held]) / np.sqrt(variances)
    best, p_value = smallest(2 * special.ndtr(-np.abs(statistics)))
    if np.isnan(p_value):
        return nothing
    name, statistic = list(squares)[best], float(statistics[best])
    if p_value >= LEVEL:
        return Verdict("The mean shows no bend that the model lacks.", statistic, p_value)
    if name is None:
        sentence = "The mean departs from the link's shape. Try an interaction, a curve or another link."
        return Verdict(sentence, statistic, p_value)
    direction = "up" if statistic > 0 else "down"
    sentence = f"The mean bends {direction} along {name}. Try poly({name}, 2) or s({name})."
    return Verdict(sentence, statistic, p_value, labels=(name,))
