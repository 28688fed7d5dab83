"""Learn priors from all the outcomes together, for each one's dispersion and variance between donors.

The dispersion is theta, on a log scale. With random blocks (donors), their variance is measured by
log F = log(1 + that variance / the sampling variance of a block's mean), which is 0 if they do not vary.
Each prior is a t distribution about a line in log(mu (1 − mu)), with a height and a slope: see `prior.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from outof.arrays import FloatArray, IntArray
from outof.many.dispersion import DispersionModel
from outof.many.kernel.grid import log_f_nodes
from outof.many.kernel.loops import OutcomeBatch, profile_dispersion, test
from outof.many.kernel.newton import OutcomeDesign
from outof.many.prior import COARSE_SPACING, FINE_SPACING, LearntPrior, learn, refine
from outof.many.running import in_batches, progress_of

MOST_LEARNT_FROM = 2000  # outcomes; more would hardly change the prior
_MARGIN_BELOW, _MARGIN_ABOVE = 1.5, 3  # of theta's grid past its height's range, for the prior's tails
# The flat priors of log F's line. Its height runs from no variance between blocks to exp(9), or some 8,000,
# times the sampling variance.
_LOG_F_HEIGHTS, _LOG_F_SLOPES = (-1.0, 9.0), (-0.5, 1.0)
_POINTS_BELOW_ZERO = 16  # of log F's grid, so that its prior can put most of its mass on no variance
_LEAST_PRIOR, _LEAST_POSTERIOR = 1e-14, 1e-12  # probabilities that keep logarithms finite


@dataclass(frozen=True)
class SharedPriors:
    theta: LearntPrior
    log_fs: FloatArray  # the values of log F at which each outcome is fitted
    log_f: LearntPrior | None = None  # flat if None; a value below zero stands for zero

    def priors(self, positions: IntArray, variances: FloatArray) -> FloatArray:
        """A row an outcome: theta's centre, scale and df, then the log-probability of each of `log_fs`."""
        logs = np.zeros((len(positions), len(self.log_fs)))
        if self.log_f:
            centre, scale, df = self.log_f.of(positions, variances).T[..., None]
            # Each value takes the mass between the midpoints on either side, and the two ends take the tails.
            midpoints = (self.log_fs[1:] + self.log_fs[:-1]) / 2
            mass_above = special.stdtr(df, (centre - midpoints) / scale)
            masses = -np.diff(mass_above, prepend=1.0, append=0.0)
            logs = np.log(masses + _LEAST_PRIOR)
        return np.hstack([self.theta.of(positions, variances), logs])


def sample_positions(outcomes: int) -> IntArray:
    """The same outcomes on every run, and in no pattern that a table's order could share."""
    return np.sort(np.random.default_rng(0).choice(outcomes, min(outcomes, MOST_LEARNT_FROM), replace=False))


def learn_priors(
    model: OutcomeDesign,
    dispersion: DispersionModel,
    batch: OutcomeBatch,
    positions: IntArray,
    size: int,
    progress: bool,
) -> SharedPriors:
    """Learn from the outcomes in `batch`, which stand at `positions`, working on `size` of them at a time."""

    def for_each(title: str, work: Callable[[OutcomeBatch, IntArray], FloatArray], width: int) -> FloatArray:
        def some(part: slice) -> FloatArray:
            return work(OutcomeBatch._make(values[part] for values in batch), positions[part])

        with progress_of(title, len(positions), progress) as advance:
            return np.vstack([np.empty((0, width)), *in_batches(some, len(positions), size, advance)])

    log_information = np.log(np.maximum(batch.trials.max(axis=1) * batch.variance, 1.0))[:, None]
    heights = log_information * dispersion.height_range_growth + dispersion.height_range
    low, high = heights.min(initial=0) - _MARGIN_BELOW, heights.max(initial=0) + _MARGIN_ABOVE
    grid = COARSE_SPACING * np.arange(np.floor(low / COARSE_SPACING), np.ceil(high / COARSE_SPACING) + 1)

    def likelihoods(some: OutcomeBatch, _: IntArray) -> FloatArray:
        return profile_dispersion(model, some, dispersion.make_rows(), grid)

    curves = for_each("Sharing dispersions", likelihoods, len(grid))
    theta = learn(
        positions,
        batch.variance,
        *refine(curves, grid),
        height_ranges=heights,
        slope_range=dispersion.slope_range,
    )
    flat = SharedPriors(theta, log_f_nodes(model))
    if not model.random:
        return flat

    def posterior(some: OutcomeBatch, where: IntArray) -> FloatArray:
        priors = flat.priors(where, some.variance)
        return test(model, some, dispersion.make_rows(), priors).log_f_masses

    # Under a flat prior, the posterior of log F is its likelihood.
    masses = np.log(for_each("Sharing donor variances", posterior, len(flat.log_fs)) + _LEAST_POSTERIOR)
    grid = FINE_SPACING * np.arange(-_POINTS_BELOW_ZERO, flat.log_fs[-1] / FINE_SPACING)
    curves = np.array([np.interp(grid, flat.log_fs, row) for row in masses]).reshape(-1, len(grid))
    heights = np.tile(_LOG_F_HEIGHTS, (len(positions), 1))
    log_f = learn(positions, batch.variance, curves, grid, height_ranges=heights, slope_range=_LOG_F_SLOPES)
    return replace(flat, log_f=log_f)
