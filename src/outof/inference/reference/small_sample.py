"""The small-sample reference: covariances at REML-like variances, and Satterthwaite's degrees of freedom."""

from dataclasses import dataclass

import numpy as np

from outof.arrays import FloatArray
from outof.engine.estimates import Estimates
from outof.engine.quasi import residual_df
from outof.inference.reference.cox_reid import CoxReid, Side
from outof.inference.reference.distribution import FixedDf, RatioScale, Reference
from outof.inference.reference.satterthwaite import covariance_slopes

_SATTERTHWAITE = "small-sample t and F tests (Satterthwaite df, REML-adjusted standard errors)"
_MOST_SLOPE_ENTRIES = 2 * 10**8
_LEAST_DF = 1.0


@dataclass(frozen=True)
class _Block:
    """One predictor's coefficients."""

    span: slice
    growth: FloatArray  # T, which takes their covariance Σ to TΣT'
    slopes: FloatArray  # Dₖ, with Σ (g'Dₖg)² the sampling variance of the variance of g'β


@dataclass(frozen=True)
class Satterthwaite:
    covariance: FloatArray
    asymptotic: FloatArray
    blocks: tuple[_Block, ...]
    peak: FloatArray  # of the adjusted likelihood
    dispersion: FloatArray  # its coefficients there, in the whole model's basis
    description: str = _SATTERTHWAITE

    def df(self, gradient: FloatArray) -> FloatArray:
        variance, noise = np.einsum("ij,ij->i", gradient @ self.covariance, gradient), np.zeros(len(gradient))
        for block in self.blocks:
            if (own := gradient[:, block.span]).any():
                for slope in block.slopes:
                    noise += np.einsum("ij,ij->i", own @ slope, own) ** 2
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return np.where(
                noise > 1e-12 * variance**2, np.maximum(2 * variance**2 / noise, _LEAST_DF), np.inf
            )

    def joint(self, gradient: FloatArray) -> tuple[float, float]:
        """Johansen's moment matching, which gives the F of a balanced analysis of variance, and Welch's."""
        traces = squares = 0.0
        for block in self.blocks:
            slopes = gradient[:, block.span] @ block.slopes @ gradient[:, block.span].T
            traces, squares = traces + (np.trace(slopes, 0, 1, 2) ** 2).sum(), squares + (slopes**2).sum()
        if not squares > 1e-12:
            return np.inf, 1.0
        count = len(gradient)
        df = 2 * count * (count + 2) / (traces + 2 * squares)
        excess = squares / count * df - 2
        return max(df, _LEAST_DF), 1 + excess / max(df, _LEAST_DF)

    def ratio_scale(self, gradient: FloatArray) -> RatioScale:
        if np.isinf(df := self.joint(gradient)[0]):
            return RatioScale()
        return RatioScale(df, float(np.trace(gradient @ self.asymptotic @ gradient.T) / len(gradient)))


def small_sample(estimates: Estimates) -> Reference:
    model, covariance = estimates.model, estimates.covariance
    if estimates.scale is not None:
        df = residual_df(estimates)
        return FixedDf(covariance, df, f"t and F tests on {df:,.0f} residual df")
    if not (model.field or "disp" in model.likelihood.components):
        return FixedDf(
            covariance, np.inf, "z tests, since the model has no dispersion or variance to estimate"
        )
    lines = estimates.whole.size - estimates.whole.spans[0].stop
    if lines * max(span.stop - span.start for span in model.spans) ** 2 > _MOST_SLOPE_ENTRIES:
        return FixedDf(
            covariance, np.inf, "asymptotic z tests, since the model is too wide for small-sample ones"
        )
    if np.isfinite(covariance).all() and np.isfinite(estimates.loglik):
        try:
            return _satterthwaite(estimates)
        except np.linalg.LinAlgError:
            pass
    return FixedDf(covariance, np.inf, "asymptotic z tests, since small-sample ones could not be computed")


def _satterthwaite(estimates: Estimates) -> Satterthwaite:
    adjusted, restricted = CoxReid(estimates), estimates.reml
    model, peak = adjusted.model, adjusted.origin if restricted else adjusted.peak
    solution = adjusted.fitted if restricted else adjusted.solve(peak)
    directions = np.empty((0, len(model.counts)))
    if adjusted.disperses:
        directions = model.predictors[1].columns * adjusted.log_slopes(peak)
    slopes = covariance_slopes(
        adjusted.mean, solution.weights, adjusted.rows.frequencies, peak[model.theta], directions
    )
    blocks = [_block(estimates, 0, adjusted.fitted.covariance, solution.covariance, slopes)]
    blocks += [
        _side_block(adjusted, side, peak[model.theta]) for side in adjusted.sides if len(side.working.columns)
    ]
    growth = np.eye(estimates.model.size)
    for block in blocks:
        growth[block.span, block.span] = block.growth
    dispersion = peak[model.spans[1]] if adjusted.disperses else peak[:0]
    covariance = growth @ estimates.covariance @ growth.T
    return Satterthwaite(covariance, estimates.covariance, tuple(blocks), peak, dispersion)


def _side_block(adjusted: CoxReid, side: Side, theta: FloatArray) -> _Block:
    """The dispersion is a regression of squared residuals, of which the mean has used some up."""
    estimates = adjusted.estimates
    working = side.working
    is_dispersion = adjusted.disperses and side.owner == 1
    left = np.maximum(side.counts - is_dispersion * adjusted.fitted.leverages, 1e-3 * side.counts)
    weights = left * side.unit_weights
    directions = working.columns * adjusted.fitted_slopes if is_dispersion else working.columns[:0]
    solution = working.solve(weights, theta)
    after = before = solution.covariance
    if not estimates.reml:
        before = working.solve(side.weights, adjusted.origin[adjusted.model.theta]).covariance
    slopes = covariance_slopes(working, weights, left + solution.leverages, theta, directions)
    return _block(estimates, side.owner, before, after, slopes)


def _block(
    estimates: Estimates, owner: int, before: FloatArray, after: FloatArray, slopes: FloatArray
) -> _Block:
    """Change the fit's own covariance in the proportion in which the working one changes."""
    span = estimates.model.spans[owner]
    growth = _carrying(before, after)
    onto = _carrying(after, growth @ estimates.covariance[span, span] @ growth.T)
    return _Block(span, growth, onto @ slopes @ onto.T)


def _carrying(source: FloatArray, target: FloatArray) -> FloatArray:
    """T = (target source⁻¹)^½, for which T source T' is the target, in any coding of the coefficients."""
    if len(source) < 2:
        return np.asarray(np.sqrt(np.maximum(target / source, 0)))
    root = np.linalg.cholesky(source)
    inverse = np.linalg.inv(root)
    ratios, axes = np.linalg.eigh(inverse @ target @ inverse.T)
    return np.asarray(root @ (axes * np.sqrt(np.maximum(ratios, 0))) @ axes.T @ inverse)
