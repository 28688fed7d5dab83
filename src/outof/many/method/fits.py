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
    def residual_df(self) -> int:
        """Were no sample missing."""
        blocks = self.design.blocks
        return len(self.design.offset) - len(self.design.columns) - (int(blocks.max()) if len(blocks) else 0)


@dataclass(frozen=True)
class ByOutcome:
    """Arrays with a row an outcome."""

    def take(self, rows: IntArray | BoolArray | slice) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[rows] for field in fields(self)})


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

    def average(self, values: FloatArray | BoolArray) -> FloatArray:
        """Over the samples that have trials."""
        return np.asarray(np.einsum("os,os->o", values, self.present) / np.einsum("os->o", self.present))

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
    return Start(coefficients, theta, _USUAL_CEILING + np.log1p(imbalance(hypothesis, batch, n)))


def imbalance(hypothesis: Hypothesis, batch: OutcomeBatch, sizes: FloatArray) -> FloatArray:
    """How far the samples' sizes go with the tested term: a sum of squares of their logs, beyond chance.

    Two things add power for sparse counts. A ceiling on theta acts as a pseudocount, so that the test heeds
    how large the counts are, and not only which are zero. And bounds on the scores tame their skew. But each
    shifts a score by an amount that depends on the expected count, so both are eased as imbalance grows.
    """
    matrix, present = hypothesis.design.matrix, batch.present
    logs = np.log(sizes + (1 - present))
    logs = (logs - batch.average(logs)[:, None]) * present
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


def regress(
    hypothesis: Hypothesis, free: int, batch: OutcomeBatch, scores: FloatArray, *, robust: bool
) -> Regression:
    """If `robust`, the scores are first bounded about their fit on `free` columns, as for logistic errors."""
    caution = np.ones(len(batch))
    if robust and free == hypothesis.n_null:
        caution -= 1 / (1 + imbalance(hypothesis, batch, scores[:, kernels.INFORMATION]))
    design = hypothesis.design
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
