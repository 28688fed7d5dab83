"""Fit a batch of outcomes, and regress their scores: the kernels' inputs and results as arrays."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.many.method import kernels
from outof.many.method.kernels import LinearDesign
from outof.many.method.lazy import cached_property

EXACT, ROUGH = 1e-5, 1e-4  # tolerances of a fit, in squared standard errors
_NO_INFORMATION = 1e-3  # a coefficient with less is infinite or undetermined: a single count gives about 1
_HALF_ROBUST_DF = 7  # with fewer degrees of freedom, an outlier can hardly be told from an effect
_USUAL_CEILING = np.log(0.5)  # of theta: a pseudocount of 2
_CHANCE_F = 4  # the F ratio up to which a difference in depth is put down to chance
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Hypothesis:
    """That some contrasts are zero, with a design in which they depend on the last columns alone."""

    name: str
    design: LinearDesign
    to_contrasts: FloatArray  # the matrix that takes the tested coefficients to the contrasts
    is_independent: bool  # whether the samples are, given the design's columns

    @property
    def n_tested(self) -> int:
        return len(self.to_contrasts)

    @property
    def n_null(self) -> int:
        return len(self.design.columns) - self.n_tested

    @cached_property
    def tests_level(self) -> bool:
        """Whether it is of the proportions themselves, as the intercept's is, and not of a change in them."""
        return bool(np.abs(self.design.matrix[:, self.n_null :].mean(axis=0)).max() > _ROUNDING)

    @cached_property
    def residual_df(self) -> int:
        """Were no sample missing."""
        blocks = self.design.blocks
        return len(self.design.offset) - len(self.design.columns) - (int(blocks.max()) if len(blocks) else 0)


@dataclass(frozen=True)
class ByOutcome:
    """Arrays with a row an outcome."""

    def take(self, rows: IntArray | BoolArray | slice) -> Self:
        # NumPy's take is several times as fast as its indexing, on short rows.
        arrays = [getattr(self, field.name) for field in fields(self)]
        positions = np.arange(len(arrays[0]))[rows]
        return type(self)(*(array.take(positions, axis=0) for array in arrays))


@dataclass(frozen=True)
class OutcomeBatch(ByOutcome):
    """Outcomes that each have some successes and some failures. A missing entry has no trials."""

    successes: FloatArray
    trials: FloatArray
    positions: IntArray  # in the whole table

    def __len__(self) -> int:
        return len(self.positions)

    @cached_property
    def present(self) -> FloatArray:
        return (self.trials > 0).astype(float)

    @cached_property
    def n_present(self) -> FloatArray:
        return np.asarray(np.einsum("os->o", self.present))

    def average(self, values: FloatArray) -> FloatArray:
        """Over the samples that have trials."""
        return np.asarray(np.einsum("os,os->o", values, self.present) / self.n_present)

    @cached_property
    def mean(self) -> FloatArray:
        """Of the samples' proportions."""
        margin = 0.5 / self.trials.sum(axis=1)
        return np.asarray(
            np.clip(self.average(self.successes / np.maximum(self.trials, 1)), margin, 1 - margin)
        )

    @cached_property
    def depth(self) -> FloatArray:
        return self.average(self.trials)

    @cached_property
    def log_trials(self) -> FloatArray:
        return np.log(np.maximum(self.trials, 1))

    @cached_property
    def sparsity(self) -> FloatArray:
        """The share of the samples whose count is 0 or n."""
        is_inside = (self.successes > 0) & (self.successes < self.trials)
        return np.asarray((self.n_present - np.einsum("os->o", is_inside.astype(float))) / self.n_present)


@dataclass(frozen=True)
class Start(ByOutcome):
    """Where a fit begins, and the most that its theta may be."""

    coefficients: FloatArray
    theta: FloatArray  # NaN where a fit failed
    ceiling: FloatArray


@dataclass(frozen=True)
class ScoreFit(Start):
    scores: FloatArray  # (outcomes, the rows named in `kernels`, samples)


@dataclass(frozen=True)
class Regression:
    """Of the scores on all the columns, under weights of mean 1."""

    weights: FloatArray
    basis: FloatArray  # (outcomes, columns, samples), orthonormal
    basis_coefficients: FloatArray  # (outcomes, the basis's columns, the design's)
    coordinates: FloatArray  # of the scores, in the basis
    coefficients: FloatArray
    residuals: FloatArray
    leverages: FloatArray
    variance: FloatArray
    df: FloatArray
    sampling: FloatArray  # the variance that binomial sampling alone would give
    is_informed: BoolArray  # (outcomes, columns): whether the counts say anything of a coefficient


def first_guess(hypothesis: Hypothesis, batch: OutcomeBatch) -> Start:
    """By least squares on empirical logits."""
    matrix, y, n = hypothesis.design.matrix, batch.successes, batch.trials
    mean = batch.mean[:, None]
    logits = np.log((y + mean) / (n - y + (1 - mean))) - hypothesis.design.offset
    coefficients = logits @ matrix / len(matrix)
    spread = batch.average((logits - coefficients @ matrix.T) ** 2)
    theta = np.log(spread / 2 + 1 / (1 + batch.depth))
    return Start(
        coefficients, theta, _USUAL_CEILING + np.log1p(imbalance(hypothesis, batch, batch.log_trials))
    )


def imbalance(hypothesis: Hypothesis, batch: OutcomeBatch, log_sizes: FloatArray) -> FloatArray:
    """How far the samples' sizes go with the tested term: a sum of squares of their logs, beyond chance.

    Two things add power for sparse counts. A ceiling on theta acts as a pseudocount, so that the test heeds
    how large the counts are, and not only which are zero. And bounds on the scores tame their skew. But each
    shifts a score by an amount that depends on the expected count, so both are eased as imbalance grows.
    """
    matrix, logs = hypothesis.design.matrix, log_sizes - batch.average(log_sizes)[:, None]
    logs *= batch.present
    squares = (logs @ matrix) ** 2 / len(matrix)
    tested = np.einsum("oc->o", squares[:, hypothesis.n_null :])
    if hypothesis.is_independent:
        left = np.einsum("os,os->o", logs, logs) - np.einsum("oc->o", squares)
        tested -= _CHANCE_F * hypothesis.n_tested * left / hypothesis.residual_df
    return np.asarray(np.maximum(tested, 0))


def fit(design: LinearDesign, free: int, batch: OutcomeBatch, start: Start, tolerance: float) -> ScoreFit:
    """The beta-binomial fit, in which coefficients after the first `free` keep their starting values."""
    coefficients = np.array(start.coefficients, order="C")
    theta = np.where(np.isnan(start.theta), kernels.USUAL_THETA, start.theta)
    scores = np.empty((len(batch), kernels.SCORE_ROWS, len(design.offset)))
    counts = map(np.ascontiguousarray, (batch.successes, batch.trials, start.ceiling))
    successes, trials, ceiling = counts
    kernels.fit_scores(design, free, successes, trials, ceiling, tolerance, coefficients, theta, scores)
    return ScoreFit(coefficients, theta, ceiling, scores)


def null_fit(
    hypothesis: Hypothesis, batch: OutcomeBatch, guess: Start, null: FloatArray | float = 0.0
) -> ScoreFit:
    """With the tested coefficients held at `null`."""
    start = replace(guess, coefficients=guess.coefficients.copy())
    start.coefficients[:, hypothesis.n_null :] = null
    return fit(hypothesis.design, hypothesis.n_null, batch, start, EXACT)


def has_samples_for(hypothesis: Hypothesis, batch: OutcomeBatch) -> BoolArray:
    """Whether the samples that have trials could show any of the tested effects, whatever their counts."""
    scores, nothing = np.zeros((len(batch), kernels.SCORE_ROWS, batch.trials.shape[1])), np.zeros(len(batch))
    scores[:, kernels.WEIGHT] = scores[:, kernels.INFORMATION] = batch.present
    regression = regress(hypothesis, 0, batch, ScoreFit(nothing, nothing, nothing, scores), robust=False)
    return np.asarray(regression.is_informed[:, hypothesis.n_null :].any(axis=1))


def _caution(hypothesis: Hypothesis, batch: OutcomeBatch, held: ScoreFit) -> FloatArray:
    """How far the bounds are eased, from 0 to 1, for an imbalance in the trials or in the proportions.

    The second grows with the null value. It is in squared standard errors, so that the easing is too gradual
    to turn the statistic back, which would make a limit jump as the level changes.
    """
    in_trials = np.expm1(held.ceiling - _USUAL_CEILING)
    precision = batch.average(held.scores[:, kernels.WEIGHT])
    in_proportions = imbalance(hypothesis, batch, held.scores[:, kernels.LOG_V]) * precision
    return np.asarray(1 - 1 / (1 + in_trials + in_proportions))


def regress(
    hypothesis: Hypothesis, free: int, batch: OutcomeBatch, fitted: ScoreFit, *, robust: bool
) -> Regression:
    """If `robust`, the scores are first bounded about their fit on `free` columns, as for logistic errors."""
    design, scores, caution = hypothesis.design, fitted.scores, np.ones(len(batch))
    if robust and free == hypothesis.n_null:
        caution = _caution(hypothesis, batch, fitted)
    count, (columns, width), size = len(scores), design.columns.shape, len(design.offset)
    robustness = robust / np.hypot(1, _HALF_ROBUST_DF / max(hypothesis.residual_df, 1))
    bases, coordinates = np.empty((count, columns, width)), np.empty((count, columns))
    residuals, leverages = np.empty((count, width)), np.empty((count, size))
    summaries = np.empty((count, kernels.SUMMARY_COLUMNS))
    kernels.regress_scores(
        design, free, robustness, caution, scores, bases, coordinates, residuals, leverages, summaries
    )
    variance, df, sampling, mean_weight = summaries.T
    variances = np.einsum("occ->oc", bases[:, :, size:]) ** 2 / mean_weight[:, None]
    return Regression(
        weights=scores[:, kernels.WEIGHT] / mean_weight[:, None],
        basis=bases[:, :, :size],
        basis_coefficients=bases[:, :, size:],
        coordinates=coordinates,
        coefficients=-residuals[:, size:],
        residuals=residuals[:, :size],
        leverages=leverages,
        variance=variance,
        df=df,
        sampling=sampling,
        is_informed=(variances > 0) & (variances < 1 / _NO_INFORMATION),
    )
