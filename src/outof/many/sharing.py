"""What the outcomes say about each other's dispersions, and about the variance between their donors."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from outof.arrays import FloatArray, IntArray
from outof.many.lattice import ratio_rungs
from outof.many.newton import Model
from outof.many.outcomes import Block, survey, test
from outof.many.prior import FINE, SPACING, LearntPrior, learn, refine
from outof.many.running import in_blocks, progress_of

SURVEYED = 2000  # the most outcomes that are learnt from


@dataclass(frozen=True)
class Shared:
    theta: LearntPrior
    rungs: FloatArray
    ratio: LearntPrior | None = None  # flat if None; a value below zero stands for zero

    def priors(self, positions: IntArray, variances: FloatArray) -> FloatArray:
        """For each: theta's centre, scale and degrees of freedom, then each rung's log-probability."""
        logs = np.zeros((len(positions), len(self.rungs)))
        if self.ratio:
            centre, scale, df = self.ratio.of(positions, variances).T[..., None]
            above = special.stdtr(df, (centre - (self.rungs[1:] + self.rungs[:-1]) / 2) / scale)
            logs = np.log(1e-14 - np.diff(above, prepend=1.0, append=0.0))
        return np.hstack([self.theta.of(positions, variances), logs])


def survey_positions(outcomes: int) -> IntArray:
    """The same outcomes on every run, and in no pattern that a table's order could share."""
    return np.sort(np.random.default_rng(0).choice(outcomes, min(outcomes, SURVEYED), replace=False))


def share(model: Model, cmb: bool, block: Block, positions: IntArray, size: int, progress: bool) -> Shared:
    """Learn from the outcomes in `block`, which stand at `positions`, working on `size` of them at a time."""

    def for_each(title: str, work: Callable[[Block, IntArray], FloatArray], width: int) -> FloatArray:
        def some(part: slice) -> FloatArray:
            return work(Block._make(values[part] for values in block), positions[part])

        with progress_of(title, len(positions), progress) as advance:
            return np.vstack([np.empty((0, width)), *in_blocks(some, len(positions), size, advance)])

    # Counts as large as exp(depth) can show a theta as small as −depth; for the CMB, as large as depth.
    depth = np.log(np.maximum(block.trials.max(axis=1) * block.variance, 1.0))[:, None]
    levels = depth * [0, 1] + [-4, 3] if cmb else depth * [-1, 0] + [-3, 5]
    ends = np.array([levels.min(initial=0) - 1.5, levels.max(initial=0) + 3]) / SPACING
    grid, every = SPACING * np.arange(np.floor(ends[0]), np.ceil(ends[1]) + 1), np.ones(len(model.offset))
    curves = for_each(
        "Sharing dispersions",
        lambda some, _: survey(model, some, cmb, grid, every, 0 * some.trials),
        len(grid),
    )
    slopes = (-0.5, 1.5) if cmb else (-1.5, 0.5)
    flat = Shared(learn(positions, block.variance, *refine(curves, grid), levels, slopes), ratio_rungs(model))
    if not model.random:
        return flat

    def posterior(some: Block, where: IntArray) -> FloatArray:
        return test(model, some, cmb, flat.priors(where, some.variance), np.zeros(model.tested), 0.0).rungs

    masses = np.log(for_each("Sharing donor variances", posterior, len(flat.rungs)) + 1e-12)
    grid = FINE * np.arange(-16, flat.rungs[-1] / FINE)
    curves = np.array([np.interp(grid, flat.rungs, row) for row in masses]).reshape(-1, len(grid))
    levels = np.tile([-1.0, 9.0], (len(positions), 1))
    return replace(flat, ratio=learn(positions, block.variance, curves, grid, levels, (-0.5, 1.0)))
