"""Whether the groups differ in how much their samples vary.

This is the test of Bartlett (1937), on the adjusted profile likelihood of Cox and Reid (1987).
"""

import numpy as np
from scipy import special

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.errors import OutofError
from outof.many.kernel.loops import OutcomeBatch, profile_dispersion
from outof.many.kernel.newton import OutcomeDesign
from outof.many.kernel.rows import FamilyRows
from outof.many.plan import AnalysisPlan
from outof.many.prior import COARSE_SPACING, refine

_GRID: FloatArray = np.linspace(
    -20 * COARSE_SPACING, 16 * COARSE_SPACING, 37
)  # all that counts can show of theta
_SWEEPS = 3  # over the groups, whose dispersions interact only weakly, through the coefficients
_LEAST_BLOCK = 3  # samples; within a pair, the two residuals are equal and opposite
_FLAT_PEAK = 1e-3  # a peak that is no higher than this above no extra variation is no peak
_LEAST_CURVATURE = 1e-12  # so that a flat likelihood can be divided by
_LEAST_DF = 0.5  # keeps the correction finite for a group that is fitted exactly


def check_variability(plan: AnalysisPlan) -> None:
    if plan.settings.values is not None:
        raise OutofError(
            f"variability=True compares groups, and {plan.settings.name} is a quantity. Test a factor."
        )
    if plan.blocks and (plan.blocks.random or np.bincount(plan.blocks.codes).mean() < _LEAST_BLOCK):
        raise OutofError(
            f"variability=True needs independent samples, and these are matched by {plan.blocks.name}, which "
            "hides whose variation is whose. Leave it out, or use outof.fit with a dispformula."
        )


def compare_variability(
    model: OutcomeDesign, groups: IntArray, batch: OutcomeBatch, family: FamilyRows
) -> tuple[FloatArray, FloatArray]:
    """The log of the most variable group's dispersion over the least's (with two: second over first), and p.

    The dispersion is that of the logit, so that a change in the mean alone is not taken for a change in it.
    """
    model, count = model._replace(exponent=1.0), int(groups.max()) + 1
    members = groups == np.arange(count)[:, None]

    def peak(varied: BoolArray | bool, held: FloatArray | float = 0.0) -> tuple[FloatArray, FloatArray]:
        """The best theta for the `varied` samples, and the log-likelihood there."""
        coarse = profile_dispersion(model, batch, family, _GRID, varied=varied, held=held)
        curves, grid = refine(coarse, _GRID)
        best = curves.argmax(axis=1)
        around = np.clip(best[:, None] + [-1, 0, 1], 0, len(grid) - 1)
        low, top, high = np.take_along_axis(curves, around, 1).T
        is_inside = (best > 0) & (best < len(grid) - 1)
        move = np.where(is_inside, (high - low) / (2 * (2 * top - low - high) + _LEAST_CURVATURE), 0)
        # A likelihood that only rises towards no extra variation has its peak at −∞.
        place = np.where(top - curves[:, 0] < _FLAT_PEAK, -np.inf, grid[best] + move * (grid[1] - grid[0]))
        return place, top + move * (high - low) / 4

    common, null = peak(varied=True)
    thetas = np.repeat(common[:, None], count, axis=1)
    separate = model.matrix.shape[1] == count and not model.n_blocks  # the groups then share no coefficient
    for group in list(range(count)) * (1 if separate else _SWEEPS):
        thetas[:, group], full = peak(varied=members[group], held=np.maximum(thetas, _GRID[0])[:, groups])
    leverage = (model.matrix**2).sum(axis=1) / len(groups)
    if model.n_blocks:
        leverage += 1 / np.bincount(model.blocks)[model.blocks]
    df = np.maximum(((batch.trials > 0) - leverage) @ members.T, _LEAST_DF)
    correction = 1 + ((1 / df).sum(axis=1) - 1 / df.sum(axis=1)) / (3 * (count - 1))
    with np.errstate(invalid="ignore"):  # no group may vary more than a binomial
        ratio = thetas[:, 1] - thetas[:, 0] if count == 2 else np.ptp(thetas, axis=1)
    p_value = special.chdtrc(count - 1, 2 * np.maximum(full - null, 0) / correction)
    successes, trials = batch.successes @ members.T, batch.trials @ members.T
    seen = ((successes > 0) & (successes < trials)).all(axis=1)
    return np.where(seen, ratio, np.nan), np.where(seen, p_value, np.nan)
