"""What the outcomes say about each other's dispersions, and about the variance between their donors."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from outof.arrays import FloatArray, IntArray
from outof.many.dispersion import DispersionModel
from outof.many.kernel.grid import ratio_nodes
from outof.many.kernel.loops import OutcomeBatch, profile_dispersion, test
from outof.many.kernel.newton import OutcomeDesign
from outof.many.prior import FINE, SPACING, LearntPrior, learn, refine
from outof.many.running import in_batches, progress_of

MOST_LEARNT_FROM = 2000  # outcomes; more would hardly change the prior
_GRID_MARGINS = 1.5, 3  # below and above the levels, for outcomes in the prior's tails
# The flat priors of the ratio's typical level and slope: from no variance between blocks to an F of 8,000.
_RATIO_LEVELS, _RATIO_SLOPES = (-1.0, 9.0), (-0.5, 1.0)
_POINTS_BELOW_ZERO = 16  # of the ratio's grid, so that its law can put most of its mass on no variance
_LEAST_PRIOR, _LEAST_POSTERIOR = 1e-14, 1e-12  # probabilities that keep logarithms finite


@dataclass(frozen=True)
class SharedPriors:
    theta: LearntPrior
    ratios: FloatArray
    ratio: LearntPrior | None = None  # flat if None; a value below zero stands for zero

    def priors(self, positions: IntArray, variances: FloatArray) -> FloatArray:
        """For each: theta's centre, scale and degrees of freedom, then each ratio's log-probability."""
        logs = np.zeros((len(positions), len(self.ratios)))
        if self.ratio:
            centre, scale, df = self.ratio.of(positions, variances).T[..., None]
            above = special.stdtr(df, (centre - (self.ratios[1:] + self.ratios[:-1]) / 2) / scale)
            logs = np.log(_LEAST_PRIOR - np.diff(above, prepend=1.0, append=0.0))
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

    depth = np.log(np.maximum(batch.trials.max(axis=1) * batch.variance, 1.0))[:, None]
    levels = depth * dispersion.levels_per_depth + dispersion.levels
    low, high = levels.min(initial=0) - _GRID_MARGINS[0], levels.max(initial=0) + _GRID_MARGINS[1]
    grid = SPACING * np.arange(np.floor(low / SPACING), np.ceil(high / SPACING) + 1)

    def likelihoods(some: OutcomeBatch, _: IntArray) -> FloatArray:
        return profile_dispersion(
            model, some, dispersion.make_rows(), grid, np.ones(len(model.offset)), 0 * some.trials
        )

    curves = for_each("Sharing dispersions", likelihoods, len(grid))
    theta = learn(positions, batch.variance, *refine(curves, grid), levels, dispersion.slopes)
    flat = SharedPriors(theta, ratio_nodes(model))
    if not model.random:
        return flat

    def posterior(some: OutcomeBatch, where: IntArray) -> FloatArray:
        priors = flat.priors(where, some.variance)
        return test(model, some, dispersion.make_rows(), priors, np.zeros(model.tested), 0.0).ratio_masses

    masses = np.log(for_each("Sharing donor variances", posterior, len(flat.ratios)) + _LEAST_POSTERIOR)
    grid = FINE * np.arange(-_POINTS_BELOW_ZERO, flat.ratios[-1] / FINE)
    curves = np.array([np.interp(grid, flat.ratios, row) for row in masses]).reshape(-1, len(grid))
    levels = np.tile(_RATIO_LEVELS, (len(positions), 1))
    return replace(flat, ratio=learn(positions, batch.variance, curves, grid, levels, _RATIO_SLOPES))
