"""A row's log-likelihood and its derivatives, from the moments of the count and of c."""

import math

from outof.arrays import FloatArray
from outof.compiled import kernel
from outof.families.chain import UNKNOWN, Jet
from outof.families.conway.solve import LOG_MEAN_RANGE, describe, solve, workspace
from outof.families.conway.sums import SHAPE, mixed_sums, regress_shape
from outof.families.special import clipped


@kernel
def conway_row(y: float, n: float, location: float, nu: float, work: FloatArray) -> Jet:
    """Derivatives to third order in logit mu (log mean, if n is infinite) and nu. `work` is a `workspace()`.

    With e = k − mean and s the residual of c(k) on e, the scores are e / variance and s, and mij = E[eⁱ sʲ].
    A derivative is named by its variables, x for the location and t for nu: xxt is ∂³l/∂x²∂t.
    """
    if math.isnan(location) or math.isnan(nu) or math.isnan(y + n):
        return UNKNOWN
    if n == 0:
        return 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    sign = -1.0 if n < math.inf and location > 0 else 1.0
    y = n - y if sign < 0 else y
    law = describe(n, location, nu if n > 1 else 1.0)
    count, slope, total = solve(law, y, work)
    variance, intercept, trend = regress_shape(work, count, law.mean, total)
    m02, m30, m21, m12, m03, m40, m31, m22, m13 = mixed_sums(work, count, law.mean, intercept, trend)
    per_square = 1 / (total * variance)  # from here mij stands for E[eⁱ sʲ] / variance, if i > 0
    m30, m21, m12, m40 = m30 * per_square, m21 * per_square, m12 * per_square, m40 * per_square
    m31, m22, m13 = m31 * per_square, m22 * per_square, m13 * per_square
    m02, m03 = m02 / total, m03 / total

    residual, shape = y - law.mean, work[SHAPE, count - 1]
    value = slope * (y - law.anchor) + law.nu * shape - math.log(total)
    mean_slope = law.mean * law.complement  # ∂mean/∂location
    skew = 2 * law.complement - 1  # ∂ log(mean_slope)/∂location
    natural_slope = mean_slope / variance  # ∂θ/∂location
    x = residual * natural_slope
    curvature = -natural_slope * (mean_slope + x * m30)
    xx = curvature + skew * x
    xxx = natural_slope * natural_slope * (2 * mean_slope * m30 - x * (m40 - 3 * variance - 3 * m30 * m30))
    xxx += 3 * skew * curvature + (1 - 6 * law.complement * (1 - law.complement)) * x
    value += clipped(sign * location, *LOG_MEAN_RANGE)[1] * x if y > 0 or location * sign > 0 else 0.0
    t = shape - intercept - trend * residual
    if nu != law.nu:  # at a limit of nu: flat for a count that keeps its probability, else a straight line
        kept = n == 1 or (abs(residual) < 1 if nu > law.nu else y == 0 or y == n or n == math.inf)
        t = 0.0 if kept else t
        value += clipped(nu, law.nu, law.nu)[1] * t
        return value, sign * x, t, xx, 0.0, 0.0, sign * xxx, 0.0, 0.0, 0.0
    xt = -x * m21
    xxt = natural_slope * (mean_slope * m21 - x * (m31 - 3 * m30 * m21)) + skew * xt
    xtt = -x * (m22 - m02 - m30 * m12 - 2 * m21 * m21)
    ttt = -m03 - residual * (m13 - 3 * m12 * m21)
    return value, sign * x, t, xx, sign * xt, -m02 - residual * m12, sign * xxx, xxt, sign * xtt, ttt


@kernel
def fill(data: FloatArray, at: FloatArray, out: FloatArray, start: int, stop: int) -> None:
    work = workspace()
    for row in range(start, stop):
        derivatives = conway_row(data[0, row], data[2, row], at[0, row], at[1, row], work)
        for partial in range(len(out)):
            out[partial, row] = derivatives[partial]
