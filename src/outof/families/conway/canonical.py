"""From the Conway-Maxwell-binomial's natural parameter to its mean."""

import math

import numpy as np

from outof.arrays import FloatArray
from outof.compiled import kernel
from outof.families.conway.solve import LOG_MEAN_RANGE, describe, solve, workspace

_BISECTIONS = 62  # narrow the range of logits to 2e-17


@kernel
def _natural_parameter(n: float, logit: float, nu: float, work: FloatArray) -> float:
    """θ at a logit mu of 0 or less."""
    law = describe(n, logit, nu)
    slope = solve(law, 0.0, work)[1]
    return slope if nu < 0 else slope - nu * math.log((n - law.anchor) / (law.anchor + 1))


@kernel
def canonical_logit(trials: FloatArray, natural: FloatArray, nu: FloatArray) -> FloatArray:
    """logit mu for P(k) ∝ exp(θk) C(n, k)^nu, by bisection: θ rises with the mean, and is 0 at mu = ½."""
    work, out = workspace(), natural.copy()
    for row in range(len(out)):
        n, wanted = trials[row], -abs(natural[row])
        if n <= 1 or wanted == 0:
            continue
        low, high = LOG_MEAN_RANGE[0], 0.0
        shortfall = min(
            wanted - _natural_parameter(n, low, nu[row], work), 0.0
        )  # down there mu is proportional to e^θ
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            low, high = (
                (middle, high) if _natural_parameter(n, middle, nu[row], work) < wanted else (low, middle)
            )
        out[row] = np.copysign(low + shortfall, natural[row])
    return out
