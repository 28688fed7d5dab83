"""Whether the groups differ in how much their samples vary: Bartlett's test, on the Cox-Reid likelihood."""

import numpy as np
from scipy import special

from outof.arrays import FloatArray, IntArray
from outof.errors import OutofError
from outof.many.newton import Model
from outof.many.outcomes import Block, survey
from outof.many.plan import Plan
from outof.many.prior import SPACING, refine

_GRID: FloatArray = np.linspace(-20 * SPACING, 16 * SPACING, 37)
_SWEEPS = 3


def check_variability(plan: Plan) -> None:
    if plan.settings.values is not None:
        raise OutofError(
            f"variability=True compares groups, and {plan.settings.name} is a quantity. Test a factor."
        )
    if plan.blocks and (plan.blocks.random or np.bincount(plan.blocks.codes).mean() < 3):
        raise OutofError(
            f"variability=True needs independent samples, and these are matched by {plan.blocks.name}, which "
            "hides whose variation is whose. Leave it out, or use outof.fit with a dispformula."
        )


def compare_variability(
    model: Model, groups: IntArray, block: Block, cmb: bool
) -> tuple[FloatArray, FloatArray]:
    """The log of the most variable group's dispersion over the least's (with two: second over first), and p.

    The dispersion is that of the logit, so that a change in the mean alone is not taken for a change in it.
    """
    model, count = model._replace(power=1.0), int(groups.max()) + 1
    members = groups == np.arange(count)[:, None]

    def peak(moved: FloatArray, shifts: FloatArray) -> tuple[FloatArray, FloatArray]:
        curves, grid = refine(survey(model, block, cmb, _GRID, moved, np.ascontiguousarray(shifts)), _GRID)
        best = curves.argmax(axis=1)
        low, top, high = np.take_along_axis(
            curves, np.clip(best[:, None] + [-1, 0, 1], 0, len(grid) - 1), 1
        ).T
        move = np.where(
            (best > 0) & (best < len(grid) - 1), (high - low) / (2 * (2 * top - low - high) + 1e-12), 0
        )
        # A likelihood that only rises towards no extra variation has its peak at −∞.
        place = np.where(top - curves[:, 0] < 1e-3, -np.inf, grid[best] + move * (grid[1] - grid[0]))
        return place, top + move * (high - low) / 4

    common, null = peak(np.ones(len(groups)), np.zeros(block.trials.shape))
    own = np.repeat(common[:, None], count, axis=1)
    separate = model.matrix.shape[1] == count and not model.n_blocks  # the groups then share no coefficient
    for group in list(range(count)) * (1 if separate else _SWEEPS):
        shifts = np.maximum(own, _GRID[0])[:, groups] * ~members[group]
        own[:, group], full = peak(members[group].astype(float), shifts)
    leverage = (model.matrix**2).sum(axis=1) / len(groups)
    if model.n_blocks:
        leverage += 1 / np.bincount(model.blocks)[model.blocks]
    df = np.maximum(((block.trials > 0) - leverage) @ members.T, 0.5)
    correction = 1 + ((1 / df).sum(axis=1) - 1 / df.sum(axis=1)) / (3 * (count - 1))
    with np.errstate(invalid="ignore"):  # no group may vary more than a binomial
        ratio = own[:, 1] - own[:, 0] if count == 2 else np.ptp(own, axis=1)
    p_value = special.chdtrc(count - 1, 2 * np.maximum(full - null, 0) / correction)
    seen = ((block.successes @ members.T > 0) & ((block.trials - block.successes) @ members.T > 0)).all(
        axis=1
    )
    return np.where(seen, ratio, np.nan), np.where(seen, p_value, np.nan)
