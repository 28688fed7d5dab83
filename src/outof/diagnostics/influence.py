"""Rows and groups that stand out, or that the estimates hang on. Deletions take one Newton step."""

import numpy as np
from scipy import sparse, special

from outof.arrays import FloatArray, IntArray
from outof.diagnostics.linearised import Latent, Linearised, pseudo_inverse
from outof.diagnostics.moments import Evidence
from outof.diagnostics.verdict import LEVEL, Verdict
from outof.errors import listed
from outof.inference.fitted import Fitted
from outof.inference.random_effects import placed_terms

_COOK_LIMIT = 1.0  # the estimates move to about the edge of their 50% confidence region
_FEWEST_GROUPS = 5
_CLOSELY_JUDGED = 50  # groups of each grouping
_ALONE = 1e-6  # with less of a direction's information left, the deleted rows alone determine it


def _labels(fitted: Fitted, rows: IntArray) -> tuple[object, ...]:
    return tuple(fitted.design.index[np.flatnonzero(fitted.design.used)[rows]].tolist())


def _rows_named(labels: tuple[object, ...]) -> str:
    return f"{'Row' if len(labels) == 1 else 'Rows'} {listed(labels)}"


def outliers(evidence: Evidence) -> Verdict:
    """Each count's tail probability given the other rows, with Bonferroni's allowance for their number."""
    fitted, logliks, tests = evidence.fitted, evidence.observed_rows[0], 2 * evidence.fitted.n_obs
    # Weighting the draws by 1 / f(y) leaves the row's own count out. A tail is at least the count's chance.
    rows = np.flatnonzero(special.logsumexp(-logliks, axis=0) > np.log(tests * len(logliks)))
    weights = special.softmax(-np.maximum(logliks[:, rows], -1e100), axis=0)
    places = (np.arange(len(logliks))[:, None] * len(evidence.counts) + rows).ravel()
    counts, predictors = evidence.draws.counts.take(places), evidence.draws.predictors[:, places]
    tails = (
        fitted.likelihood.cdf(counts.successes, counts.trials, predictors),
        fitted.likelihood.sf(counts.successes - 1, counts.trials, predictors),
    )
    p_values = tests * np.minimum(*((weights * own.reshape(weights.shape)).sum(axis=0) for own in tails))
    labels = _labels(fitted, rows[np.argsort(p_values, kind="stable")[: (p_values < LEVEL).sum()]])
    p_value = float(np.nanmin(p_values, initial=1))
    if not labels:
        return Verdict("No count is further from its mean than chance allows.", 0, p_value)
    sentence = (
        f"{_rows_named(labels)} {'is' if len(labels) == 1 else 'are'} further from the model than chance allows. "
        "Check the records, and mend any other problem first; do not drop a row only for being unusual."
    )
    return Verdict(sentence, len(labels), p_value, labels=labels)


def row_distances(fitted: Fitted, linear: Linearised) -> FloatArray:
    """Cook's distance in the mean's coefficients, for one occurrence of each row."""
    frequencies = linear.model.counts.frequencies
    moves = variances = np.einsum("ai,ai->i", linear.slopes, linear.covariance @ linear.slopes)
    if latent := linear.latent:
        field, loadings, inverse = latent.field, latent.shape.loadings, latent.factor.selected_inverse()
        slots = np.flatnonzero(field.owner == 0)
        for slot in slots:
            for other in slots[slots <= slot]:
                entries = inverse[field.positions[field.pairs[slot, other, 0]]]
                variances = variances + (1 + (other < slot)) * loadings[slot] * loadings[other] * entries
    left = 1 - linear.weights[0] / frequencies * variances
    pulls = linear.scores[0] / frequencies / np.where(left > _ALONE, left, np.inf)
    return np.asarray(pulls**2 * moves / max(len(linear.columns), 1) / (fitted.estimates.scale or 1))


def influential_rows(evidence: Evidence) -> Verdict:
    distances = row_distances(evidence.fitted, evidence.linear)
    flagged = int((distances > _COOK_LIMIT).sum())
    order = np.argsort(-distances, kind="stable")[:flagged] if flagged else distances.argmax(keepdims=True)
    labels = _labels(evidence.fitted, order)
    return _influence("row", _rows_named(labels), labels if flagged else (), float(distances.max()))


def _influence(unit: str, named: str, labels: tuple[object, ...], distance: float) -> Verdict:
    if not labels:
        return Verdict(
            f"No {unit} decides the estimates: Cook's distance is at most {distance:.2g}.",
            distance,
            caution=False,
        )
    sentence = (
        f"{named} {'moves' if len(labels) == 1 else 'each move'} the estimates a long way (Cook's distance "
        f"{'' if len(labels) == 1 else 'up to '}{distance:.3g}). Fit without {'it' if len(labels) == 1 else 'them'} "
        "too, and report both."
    )
    return Verdict(sentence, distance, caution=True, labels=labels)


def group_distances(linear: Linearised, latent: Latent, codes: IntArray) -> FloatArray:
    """Cook's distance of each level. The effects that lie within the levels go with them; others stay."""
    levels, staying = codes.max() + 1, linear.design_absorbed.copy()
    for term, index in zip(latent.field.terms, latent.field.index, strict=True):
        homes = np.zeros(term.levels, codes.dtype)
        homes[term.codes] = codes
        if (homes[term.codes] == codes).all():
            staying[:, index.ravel()] = 0
    columns, weights = linear.remainder(linear.columns, staying), linear.weights[0]
    members = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))), (levels, len(codes)))
    scores = members @ (columns * linear.scores[0]).T
    leverages = members @ (weights * np.einsum("ai,ai->i", columns, linear.covariance @ linear.slopes))
    distances = np.einsum("ga,ga->g", scores @ linear.covariance, scores)
    for level in np.argsort(-distances / np.maximum(1 - leverages, 0.01) ** 2)[:_CLOSELY_JUDGED]:
        rows = members.indices[members.indptr[level] : members.indptr[level + 1]]
        lost = columns[:, rows] * weights[rows] @ linear.slopes[:, rows].T
        step = pseudo_inverse((1 + _ALONE) * linear.information - (lost + lost.T) / 2) @ scores[level]
        distances[level] = step @ linear.information @ step
    return np.asarray(distances / max(len(columns), 1))


def influential_groups(evidence: Evidence) -> Verdict:
    terms = {own.written.group: own.written for own in placed_terms(evidence.fitted) if own.held.levels > 2}
    if not (terms and (latent := evidence.linear.latent)):
        return Verdict("The model has no grouping with more than two levels.")
    largest, flagged = 0.0, []
    for group, term in terms.items():
        distances = group_distances(evidence.linear, latent, term.codes)
        largest = max(largest, float(distances.max()))
        flagged += [
            (distances[own], f"{group} = {term.levels[own]}")
            for own in np.flatnonzero(distances > _COOK_LIMIT)
        ]
    labels = tuple(label for _, label in sorted(flagged, reverse=True))
    return _influence("group", listed(labels), labels, largest)


def few_groups(evidence: Evidence) -> Verdict:
    """A series has its time points to learn from as well."""
    sizes = {
        own.written.group: own.held.levels if own.written.times is None else own.index.size
        for own in placed_terms(evidence.fitted)
    }
    if not sizes:
        return Verdict("The model has no random effects.")
    fewest = min(sizes.values())
    if few := {group: size for group, size in sizes.items() if size < _FEWEST_GROUPS}:
        sentence = (
            f"{listed(f'{group} has only {size} levels' for group, size in few.items())}: too few to estimate a "
            "variance well. Make it a fixed effect if nothing is compared between its levels, or give the variance "
            "a prior with outof.bayes."
        )
        return Verdict(sentence, fewest, caution=True, labels=tuple(few))
    return Verdict(f"Every grouping has at least {fewest:,} levels.", fewest, caution=False)
