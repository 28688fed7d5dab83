"""The small-sample reference: covariances at REML-like variances, with Satterthwaite's (1946) df.

Joint tests match the moments of an F, as Johansen (1980) does.
"""

from dataclasses import dataclass

import numpy as np

from outof.arrays import FloatArray
from outof.engine.estimates import Estimates
from outof.engine.quasi import residual_df
from outof.families import DISPERSION, MEAN
from outof.inference.reference.cox_reid import CoxReid
from outof.inference.reference.distribution import FixedDf, RatioScale, Reference
from outof.inference.reference.satterthwaite import covariance_slopes
from outof.inference.reference.working_weights import SecondaryModel

_MOST_SLOPE_ENTRIES = 2 * 10**8  # 1.6 GB
_LEAST_DF = 1.0  # below it the quantiles of t are uselessly large
_EXACT = 1e-12  # a variance whose part relative variance is smaller counts as known
_LEAST_SHARE_LEFT = 1e-3  # of a row's observations, which keeps the dispersion's model from being singular


@dataclass(frozen=True)
class _Block:
    """One predictor's coefficients."""

    span: slice
    growth: FloatArray  # T, which takes their covariance Σ to TΣT'
    slopes: FloatArray  # Dₖ, with Σ (g'Dₖg)² the sampling variance of the variance of g'β


@dataclass(frozen=True)
class Satterthwaite(Reference):
    """A reference like `FixedDf`, but with degrees of freedom that depend on the function."""

    covariance: FloatArray
    asymptotic: FloatArray
    blocks: tuple[_Block, ...]
    peak: FloatArray  # of the adjusted likelihood
    dispersion: FloatArray  # its coefficients there, in the whole model's basis
    description: str = "small-sample t and F tests (Satterthwaite df, REML-adjusted standard errors)"

    def df(self, gradient: FloatArray) -> FloatArray:
        variance = np.einsum("ij,ij->i", gradient @ self.covariance, gradient)
        sampling_variance = np.zeros(len(gradient))
        for block in self.blocks:
            if (part := gradient[:, block.span]).any():
                for slope in block.slopes:
                    sampling_variance += np.einsum("ij,ij->i", part @ slope, part) ** 2
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            df = np.maximum(2 * variance**2 / sampling_variance, _LEAST_DF)
            return np.where(sampling_variance > _EXACT * variance**2, df, np.inf)

    def joint(self, gradient: FloatArray) -> tuple[float, float]:
        """Johansen's moment matching, which gives the F of a balanced analysis of variance, and Welch's."""
        traces = squares = 0.0
        for block in self.blocks:
            slopes = gradient[:, block.span] @ block.slopes @ gradient[:, block.span].T
            traces += (np.trace(slopes, 0, 1, 2) ** 2).sum()
            squares += (slopes**2).sum()
        if not squares > _EXACT:
            return np.inf, 1.0
        count = len(gradient)
        df = 2 * count * (count + 2) / (traces + 2 * squares)
        excess = squares / count * df - 2
        return max(df, _LEAST_DF), 1 + excess / max(df, _LEAST_DF)

    def ratio_scale(self, gradient: FloatArray) -> RatioScale:
        if np.isinf(df := self.joint(gradient)[0]):
            return RatioScale()
        return RatioScale(df, float(np.trace(gradient @ self.asymptotic @ gradient.T) / len(gradient)))


def small_sample(estimates: Estimates) -> Satterthwaite | FixedDf:
    """Satterthwaite's reference where it is needed and can be had, else one with fixed df."""
    model, covariance = estimates.model, estimates.covariance
    if estimates.scale is not None:
        df = residual_df(estimates)
        return FixedDf(covariance, f"t and F tests on {df:,.0f} residual df", df)
    if not (model.field or "disp" in model.likelihood.components):
        return FixedDf(covariance, "z tests, since the model has no dispersion or variance to estimate")
    n_variances = estimates.whole.size - estimates.whole.spans[MEAN].stop
    if n_variances * max(span.stop - span.start for span in model.spans) ** 2 > _MOST_SLOPE_ENTRIES:
        return FixedDf(covariance, "asymptotic z tests, since the model is too wide for small-sample ones")
    if np.isfinite(covariance).all() and np.isfinite(estimates.loglik):
        try:
            return _satterthwaite(estimates)
        except np.linalg.LinAlgError:
            pass
    return FixedDf(covariance, "asymptotic z tests, since small-sample ones could not be computed")


def _satterthwaite(estimates: Estimates) -> Satterthwaite | FixedDf:
    adjusted, restricted = CoxReid(estimates), estimates.reml
    model = adjusted.model
    peak = adjusted.origin if restricted else adjusted.peak
    if not restricted and adjusted.outgrows_the_likelihood:
        return FixedDf(estimates.covariance, "asymptotic z tests, since the data hardly bound a variance")
    solution = adjusted.solution if restricted else adjusted.solve(peak)
    directions = np.empty((0, len(model.counts)))
    if adjusted.has_dispersion:
        directions = model.predictors[DISPERSION].columns * adjusted.log_slopes(peak)
    slopes = covariance_slopes(
        adjusted.mean, solution.weights, adjusted.rows.frequencies, peak[model.theta], directions
    )
    blocks = [_block(estimates, MEAN, adjusted.solution.covariance, solution.covariance, slopes)]
    for secondary in adjusted.secondary_models:
        if len(secondary.working.columns):
            blocks.append(_secondary_block(adjusted, secondary, peak[model.theta]))
    growth = np.eye(estimates.model.size)
    for block in blocks:
        growth[block.span, block.span] = block.growth
    dispersion = peak[model.spans[DISPERSION]] if adjusted.has_dispersion else peak[:0]
    covariance = growth @ estimates.covariance @ growth.T
    return Satterthwaite(covariance, estimates.covariance, tuple(blocks), peak, dispersion)


def _secondary_block(adjusted: CoxReid, secondary: SecondaryModel, theta: FloatArray) -> _Block:
    """The dispersion is a regression of squared residuals, of which the mean has used some up."""
    estimates, working = adjusted.estimates, secondary.working
    is_dispersion = adjusted.has_dispersion and secondary.position == DISPERSION
    used = adjusted.solution.leverages if is_dispersion else 0.0
    left = np.maximum(secondary.counts - used, _LEAST_SHARE_LEFT * secondary.counts)
    weights = left * secondary.unit_weights
    directions = working.columns * adjusted.fitted_slopes if is_dispersion else working.columns[:0]
    solution = working.solve(weights, theta)
    after = before = solution.covariance
    if not estimates.reml:
        before = working.solve(secondary.weights, adjusted.origin[adjusted.model.theta]).covariance
    slopes = covariance_slopes(working, weights, left + solution.leverages, theta, directions)
    return _block(estimates, secondary.position, before, after, slopes)


def _block(
    estimates: Estimates, position: int, before: FloatArray, after: FloatArray, slopes: FloatArray
) -> _Block:
    """Change the fit's part covariance in the proportion in which the working one changes."""
    span = estimates.model.spans[position]
    growth = _congruence(before, after)
    onto = _congruence(after, growth @ estimates.covariance[span, span] @ growth.T)
    return _Block(span, growth, onto @ slopes @ onto.T)


def _congruence(source: FloatArray, target: FloatArray) -> FloatArray:
    """T = (target source⁻¹)^½, for which T source T' is the target, in any coding of the coefficients."""
    if len(source) < 2:
        return np.asarray(np.sqrt(np.maximum(target / source, 0)))
    root = np.linalg.cholesky(source)
    inverse = np.linalg.inv(root)
    ratios, axes = np.linalg.eigh(inverse @ target @ inverse.T)
    return np.asarray(root @ (axes * np.sqrt(np.maximum(ratios, 0))) @ axes.T @ inverse)
