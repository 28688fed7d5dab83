"""One test of whether anything changed, which joins two by the rule of Simes (1986), with weights.

A large change in a few outcomes shows in the smallest q-value. Small changes in many show in a permutation
test like PERMANOVA (Anderson 2001), with three differences:

- A count enters as its beta-binomial score, whose mean does not depend on the sample's depth.
- Directions in which the samples vary anyway count for less, as in a ridge form of Hotelling's test.
- Variable samples count for less, and the noise is a sandwich estimate. So unequal spread is no change.

The tested columns are permuted, within pairs or batches, and adjusted for the covariates again. Where
they compare donors, or their slopes, they change sign in each donor instead.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg, special

from outof.arrays import FloatArray, IntArray, chunks, enclosing_levels
from outof.basis import orthogonalise
from outof.many.analysis import Analysis
from outof.many.question import INTERCEPT, SampleDesign, TestedTerm

_DIFFUSE_SHARE = 2 / 3  # of the level; a strong change in one outcome has power to spare
# The diffuse test reads at most so many outcomes and counts, but no fewer outcomes than the last.
_MOST_OUTCOMES, _MOST_COUNTS, _ALWAYS_READ = 2000, 10**6, 100
_FITTING_STEPS = 25  # the scores need only rough beta distributions
_LEAST_EXCESS = 0.1  # of the binomial variance, to start from where the counts show no more than that
_LEAST_PRECISION = 0.5  # a + b, to start from where the shares are all 0 or 1
# A random intercept is made fixed if that leaves this much of the information on the tested term.
_KEPT_INFORMATION = 0.2
# A sample's variance is drawn towards the mean as if by so many more outcomes, and found in so many steps.
_PRIOR_OUTCOMES, _WEIGHTING_STEPS = 4, 4
_LEAST_VARIANCE = 0.1  # of the mean, so that a sample with no counts does not pass for a precise one
_ROUNDING = 1e-8
# Draws give three moments: to a few percent, or more roughly where they would take over a second.
_MOST_DRAWS, _FEWEST_DRAWS, _PRODUCTS = 2000, 200, 10**9
_PASSES = 20  # the cost of a draw beside its projection, counted in columns of the design
_ENTRIES_AT_ONCE = 10**5  # they stay in the processor's cache
_LEAST_SKEWNESS = 0.1  # a gamma distribution with less is nearly normal


@dataclass(frozen=True)
class _Layout:
    """Orthonormal columns, and how the samples can be exchanged under the null hypothesis."""

    null: FloatArray
    tested: FloatArray
    groups: IntArray  # samples are permuted within these,
    are_clusters: bool  # or else each group's change sign together

    def take(self, order: IntArray) -> "_Layout":
        groups = pd.factorize(self.groups[order])[0]
        return _Layout(self.null[order], self.tested[order], groups, self.are_clusters)

    def draws(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Of the tested columns: (draws, samples, columns)."""
        groups = self.groups
        if self.are_clusters:
            return np.asarray(rng.choice([-1.0, 1.0], (count, groups.max() + 1, 1))[:, groups] * self.tested)
        shuffled = np.empty((count, len(groups)), np.intp)
        shuffled[:, np.argsort(groups, kind="stable")] = np.argsort(groups + rng.random(shuffled.shape))
        return self.tested[shuffled]


@dataclass(frozen=True)
class _Samples:
    """The samples as points, in a way that owes nothing to the tested term."""

    points: FloatArray  # weighted residuals, on their shrunken principal axes
    weights: FloatArray  # a column, which makes the samples equally variable
    null: FloatArray  # orthonormal, after weighting

    @classmethod
    def of(cls, scores: FloatArray, null: FloatArray) -> "_Samples":
        weights, weighted, residuals = np.ones((len(scores), 1)), null, scores
        for _ in range(_WEIGHTING_STEPS):
            variances = (residuals**2).sum(axis=1) / weights[:, 0] ** 2 / _unexplained(weighted)
            relative = np.maximum(variances / variances.mean(), _LEAST_VARIANCE)
            weights = (relative + _PRIOR_OUTCOMES / scores.shape[1])[:, None] ** -0.5
            weighted = np.linalg.qr(weights * null)[0]
            residuals = _residuals(weights * scores, weighted)
        axes, spreads, _ = np.linalg.svd(residuals, full_matrices=False)
        variances = spreads[spreads > _ROUNDING] ** 2
        points = axes[:, : len(variances)] * np.sqrt(variances / (variances + variances.mean()))
        return cls(points, weights, weighted)

    def statistics(self, tested: FloatArray, are_clusters: bool) -> FloatArray:
        """The sum of squares of each draw that can be estimated, as a share of that and the noise."""
        tested, lengths, _ = np.linalg.svd(_residuals(self.weights * tested, self.null), full_matrices=False)
        tested = tested[lengths.min(axis=1) > _ROUNDING]
        effects = tested.transpose(0, 2, 1) @ self.points
        signal = (effects**2).sum(axis=(1, 2))
        if are_clusters:  # changes of sign keep each donor's spread in its place
            return np.asarray(signal / (self.points**2).sum())
        leverages = (tested**2).sum(axis=2)
        unexplained = np.maximum(_unexplained(self.null) - leverages, _ROUNDING)
        variances = ((self.points - tested @ effects) ** 2).sum(axis=2) / unexplained
        residual_df = len(self.points) - self.null.shape[1] - tested.shape[2]
        return np.asarray(signal / (signal + residual_df * np.average(variances, 1, leverages)))


def overall_test(analysis: Analysis, design: SampleDesign, tested: TestedTerm) -> pd.DataFrame:
    single, diffuse = analysis.table["q_value"].min(), np.nan
    layout, outcomes = _layout(design, tested), _most_informative(analysis)
    if layout and len(outcomes) > 1:
        successes, trials = analysis.source.take(outcomes)
        present = ~np.isnan(successes + trials)
        scores = _scores(np.where(present, successes, 0.0).T, np.where(present, trials, 0.0).T)
        diffuse = _diffuse_p_value(scores, layout)
    either = min(diffuse / _DIFFUSE_SHARE, single / (1 - _DIFFUSE_SHARE))
    p_value = single if np.isnan(diffuse) else min(either, max(single, diffuse))
    columns = {"p_value": p_value, "diffuse_p_value": diffuse, "single_p_value": single}
    return pd.DataFrame(columns, pd.Index([tested.term.label], name="term"))


def _most_informative(analysis: Analysis) -> IntArray:
    """Those with means nearest to one half. Ties at the limit all go, so their order does not matter."""
    tested = np.flatnonzero(analysis.table["p_value"].notna())
    most = int(np.clip(_MOST_COUNTS // len(analysis.source.samples), _ALWAYS_READ, _MOST_OUTCOMES))
    if len(tested) <= most:
        return tested
    distances = np.abs(analysis.mean[tested] - 0.5).round(12)
    return np.asarray(tested[distances < np.partition(distances, most)[most]])


def _layout(design: SampleDesign, tested: TestedTerm) -> _Layout | None:
    """None where no exchange of the samples leaves the null hypothesis as it was."""
    part = design.part
    transform = orthogonalise(part.matrix).transform
    matrix = part.matrix @ transform / np.sqrt(len(part.matrix))
    directions = np.linalg.svd(tested.joint @ transform)[2]
    moved, null = np.split(matrix @ directions.T, [len(tested.joint)], axis=1)
    if np.abs(_residuals(np.ones(len(null)), null)).max() > _ROUNDING:  # a test of the level itself
        return None
    nuisance, clusters = [null, part.offset], []
    strata = [design.groups([name])[1] for name in design.levels if name not in tested.variables]
    for term in sorted(part.random, key=lambda term: (len(term.levels), term.group)):
        if len(term.levels) == len(null):
            continue
        if term.names == (INTERCEPT,) and _share_within(moved, term.codes) > _KEPT_INFORMATION:
            nuisance.append(np.eye(len(term.levels))[term.codes])
            strata.append(term.codes)
        else:
            clusters.append(term.codes)
    null = linalg.orth(np.column_stack(nuisance), _ROUNDING)
    moved, lengths, _ = np.linalg.svd(_residuals(moved, null), full_matrices=False)
    is_estimable = lengths.min() > _ROUNDING and null.shape[1] + len(lengths) < len(null)
    if not is_estimable or any(enclosing_levels(inner, clusters[0]) is None for inner in clusters):
        return None
    groups = clusters[0] if clusters else max(strata, key=np.max, default=np.zeros(len(null), np.intp))
    return _Layout(null, moved, groups, bool(clusters))


def _share_within(columns: FloatArray, groups: IntArray) -> float:
    """The least share of any combination of orthonormal columns that lies within the groups."""
    within = columns - pd.DataFrame(columns).groupby(groups).transform("mean").to_numpy()
    return float(np.linalg.eigvalsh(within.T @ within).min())


def _residuals(values: FloatArray, orthonormal: FloatArray) -> FloatArray:
    return values - orthonormal @ (orthonormal.T @ values)


def _unexplained(orthonormal: FloatArray) -> FloatArray:
    """1 less each sample's leverage."""
    return np.asarray(np.maximum(1 - (orthonormal**2).sum(axis=1), _ROUNDING))


def _scores(successes: FloatArray, trials: FloatArray) -> FloatArray:
    """How far each count moves its sample's expected logit. The steps of Minka (2000) fit the betas."""
    shares = np.divide(successes, trials, out=np.full(trials.shape, np.nan), where=trials > 0)
    mean, binomial = np.nanmean(shares, axis=0), np.average(1 / np.maximum(trials, 1), 0, trials > 0)
    rho = np.maximum(np.nanvar(shares, axis=0) / (mean * (1 - mean)) - binomial, _LEAST_EXCESS * binomial)
    a, b = np.array([mean, 1 - mean]) * np.maximum(1 / rho - 1, _LEAST_PRECISION)

    def gain(counts: FloatArray, shape: FloatArray) -> FloatArray:
        return np.asarray(special.digamma(counts + shape) - special.digamma(shape))

    for _ in range(_FITTING_STEPS):
        both = gain(trials, a + b).sum(axis=0)
        a, b = a * gain(successes, a).sum(axis=0) / both, b * gain(trials - successes, b).sum(axis=0) / both
    reliability = np.maximum(trials, 1) / (trials + a + b)  # to which a score's variance is proportional
    return np.asarray((gain(successes, a) - gain(trials - successes, b)) / np.sqrt(reliability))


def _diffuse_p_value(scores: FloatArray, layout: _Layout) -> float:
    residuals = _residuals(scores, layout.null)
    lengths = np.linalg.norm(residuals, axis=0)
    if not (varies := lengths > _ROUNDING).any():
        return np.nan

    # The draws are fixed, so the samples take an order that depends on nothing but their contents.
    sizes = (scores**2).sum(axis=1)
    keys = layout.tested @ (layout.tested.T @ sizes), (residuals**2).sum(axis=1), scores.sum(axis=1), sizes
    order = np.lexsort(np.round(keys, 8))
    layout = layout.take(order)
    samples = _Samples.of(residuals[order][:, varies] / lengths[varies], layout.null)

    entries = len(order) * (samples.points.shape[1] + layout.tested.shape[1])
    cost = _PASSES * entries + layout.null.size * layout.tested.shape[1]
    count, rng = int(np.clip(_PRODUCTS // cost, _FEWEST_DRAWS, _MOST_DRAWS)), np.random.default_rng(0)
    batches = (len(range(count)[part]) for part in chunks(count, _ENTRIES_AT_ONCE // entries))
    draws = [samples.statistics(layout.draws(size, rng), layout.are_clusters) for size in batches]
    return _tail(samples.statistics(layout.tested[None], layout.are_clusters)[0], np.concatenate(draws))


def _tail(observed: float, draws: FloatArray) -> float:
    """By the gamma distribution with the draws' three moments, which reaches past the draws themselves."""
    if (sd := draws.std()) < _ROUNDING:
        return np.nan
    skewness = max((((draws - draws.mean()) / sd) ** 3).mean(), _LEAST_SKEWNESS)
    shape = 4 / skewness**2
    return float(special.gammaincc(shape, max(shape + np.sqrt(shape) * (observed - draws.mean()) / sd, 0)))
