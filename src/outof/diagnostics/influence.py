"""Rows and groups that stand out, or that the estimates hang on.

Influence is Cook's (1977) distance, with each deletion taken as one Newton step (Pregibon, 1981).
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np
from scipy import special

from outof.arrays import FloatArray, IntArray, is_nested
from outof.diagnostics.moments import Evidence
from outof.diagnostics.verdict import LEVEL, Verdict
from outof.engine.latent.gaussian import LatentGaussian
from outof.errors import listed
from outof.families import MEAN
from outof.inference.fitted import Fitted
from outof.inference.linearised import Linearised, membership, understatement

_COOK_LIMIT = 1.0  # the estimates move to about the edge of their 50% confidence region
_OUTSIDE_REGION = 0.01  # a move out of the 99% region is flagged, even if chance could give it
_FEWEST_GROUPS = 5  # the usual rule of thumb for estimating a variance
_CLOSELY_JUDGED = 50  # groups of each grouping get the exact Newton step, which is dearer
_LEAST_LEFT = 0.1  # floor of 1 − leverage, since a group's leverage is a sum that can pass 1
_ALONE = 1e-6  # with less of a direction's information left, the deleted rows alone determine it


def _labels(fitted: Fitted, rows: IntArray) -> tuple[object, ...]:
    return tuple(fitted.design.index[np.flatnonzero(fitted.design.used)[rows]].tolist())


def _rows_named(labels: tuple[object, ...]) -> str:
    return f"{'Row' if len(labels) == 1 else 'Rows'} {listed(labels)}"


def outliers(evidence: Evidence) -> Verdict:
    """Each count's tail probability given the other rows, with Bonferroni's allowance for their number."""
    fitted, logliks = evidence.fitted, evidence.observed_rows[0]
    tests = 2 * fitted.n_obs  # both tails of every row
    # Weighting the draws by 1 / f(y) leaves the row's own count out. A tail is at least the count's chance.
    rows = np.flatnonzero(special.logsumexp(-logliks, axis=0) > np.log(tests * len(logliks)))
    weights = special.softmax(-np.maximum(logliks[:, rows], -1e100), axis=0)
    places = (np.arange(len(logliks))[:, None] * len(evidence.counts) + rows).ravel()
    counts, predictors = evidence.draws.counts.take(places), evidence.draws.predictors[:, places]
    tails = (
        fitted.likelihood.cdf(counts.successes, counts.trials, predictors),
        fitted.likelihood.sf(counts.successes - 1, counts.trials, predictors),
    )
    p_values = tests * np.minimum(*((weights * tail.reshape(weights.shape)).sum(axis=0) for tail in tails))
    labels = _labels(fitted, rows[np.argsort(p_values, kind="stable")[: (p_values < LEVEL).sum()]])
    p_value = float(np.nanmin(p_values, initial=1))
    if not labels:
        return Verdict("No count is further from its mean than chance allows.", 0, p_value)
    sentence = (
        f"{_rows_named(labels)} {'is' if len(labels) == 1 else 'are'} further from the model than chance "
        "allows. Check the records and mend other problems first; drop no row only for being unusual."
    )
    return Verdict(sentence, len(labels), p_value, labels=labels)


class Distances(NamedTuple):
    """Cook's distances in the mean's coefficients."""

    observed: FloatArray
    expected: FloatArray  # if the model is right
    frequencies: FloatArray | float = 1.0

    def flagged(self, coefficients: int) -> IntArray:
        """Largest first. In a small study some distance often exceeds 1, so that alone is not enough.

        It must also be more than chance would give any unit, or take the estimates out of their 99% region.
        """
        order = np.argsort(-self.observed, kind="stable")[: (self.observed > _COOK_LIMIT).sum()]
        limit = special.chdtri(coefficients, _OUTSIDE_REGION) / coefficients

        def by_chance(row: int) -> bool:
            tails = special.erfc(np.sqrt(self.observed[row] / np.maximum(2 * self.expected, 1e-300)))
            return bool(self.observed[row] < limit and np.sum(self.frequencies * tails) > LEVEL)

        return order[: bisect_left(order, True, key=by_chance)]


def row_distances(fitted: Fitted, linear: Linearised) -> Distances:
    """For one occurrence of each row."""
    frequencies = linear.model.counts.frequencies
    variances = linear.variances + linear.random_variances
    weights, moves = linear.weights / frequencies, linear.variances / max(len(linear.columns), 1)
    left = 1 - weights * variances
    left = np.where(left > _ALONE, left, np.inf)
    scale = fitted.estimates.scale or understatement(fitted)
    observed = (linear.scores[MEAN] / frequencies / left) ** 2 * moves / scale
    return Distances(observed, weights * moves / left, frequencies)


def influential_rows(evidence: Evidence) -> Verdict:
    distances = row_distances(evidence.fitted, evidence.linear)
    labels = _labels(evidence.fitted, distances.flagged(len(evidence.linear.columns) or 1))
    (first,) = _labels(evidence.fitted, np.array([distances.observed.argmax()]))
    return _influence(_rows_named(labels), labels, f"row {first}", float(distances.observed.max()))


def _influence(named: str, labels: tuple[object, ...], first: str, distance: float) -> Verdict:
    if not labels:
        sentence = f"None has undue say. The largest Cook's distance is {distance:.2g}, for {first}."
        return Verdict(sentence, distance, caution=False)
    verb, size, them = ("moves", "", "it") if len(labels) == 1 else ("each move", "up to ", "them")
    sentence = (
        f"{named} {verb} the estimates a long way (Cook's distance {size}{distance:.3g}). "
        f"Fit without {them} too, and report both."
    )
    return Verdict(sentence, distance, caution=True, labels=labels)


def group_distances(fitted: Fitted, linear: Linearised, latent: LatentGaussian, codes: IntArray) -> Distances:
    """The effects that lie within a level are deleted with it; the others stay."""
    levels, staying = codes.max() + 1, linear.absorbed.copy()
    for term, index in latent.field.index.items():
        if is_nested(term.design.codes, codes):
            staying[:, index.ravel()] = 0
    columns, weights = linear.subtract(linear.columns, staying), linear.weights
    covariance = linear.root @ linear.root.T
    members, count = membership(codes, levels).T.tocsr(), max(len(columns), 1)
    scores = members @ (columns * linear.scores[MEAN]).T
    leverages = members @ (weights * np.einsum("ai,ai->i", columns, covariance @ linear.remainder))
    distances = np.einsum("ga,ga->g", scores @ covariance, scores)
    left = np.maximum(1 - leverages, _LEAST_LEFT)
    for level in np.argsort(-distances / left**2)[:_CLOSELY_JUDGED]:
        rows = members.indices[members.indptr[level] : members.indptr[level + 1]]
        lost = columns[:, rows] * weights[rows] @ linear.remainder[:, rows].T
        shares, axes = np.linalg.eigh(linear.root.T @ (lost + lost.T) @ linear.root / 2)
        step = scores[level] @ linear.root @ axes / np.where(shares < 1 - _ALONE, 1 - shares, np.inf)
        distances[level] = step @ step
    return Distances(distances / count / understatement(fitted, levels), leverages / left / count)


def influential_groups(evidence: Evidence) -> Verdict:
    terms = {term.design.group: term.design for term in evidence.linear.model.terms if term.levels > 2}
    if not (terms and (latent := evidence.linear.latent)):
        return Verdict("The model has no grouping with more than two levels.")
    largest, flagged = [], []
    for group, term in terms.items():
        distances = group_distances(evidence.fitted, evidence.linear, latent, term.codes)
        chosen = [distances.observed.argmax(), *distances.flagged(len(evidence.linear.columns) or 1)]
        first, *rest = [(float(distances.observed[at]), f"{group} = {term.levels[at]}") for at in chosen]
        largest.append(first)
        flagged += rest
    labels = tuple(label for _, label in sorted(flagged, reverse=True))
    distance, name = max(largest)
    return _influence(listed(labels), labels, name, distance)


def few_groups(evidence: Evidence) -> Verdict:
    """A series has its time points to learn from as well."""
    sizes = {
        term.design.group: term.levels * (term.width if term.is_series else 1)
        for term in evidence.linear.model.terms
    }
    if not sizes:
        return Verdict("The model has no random effects.")
    fewest = min(sizes.values())
    if few := {group: size for group, size in sizes.items() if size < _FEWEST_GROUPS}:
        found = listed(f"{group} has only {size} levels" for group, size in few.items())
        sentence = (
            f"{found}: too few to estimate a variance well. Make it a fixed effect if nothing is compared "
            "between its levels, or give the variance a prior with outof.bayes."
        )
        return Verdict(sentence, fewest, caution=True, labels=tuple(few))
    return Verdict(f"Every grouping has at least {fewest:,} levels.", fewest, caution=False)
