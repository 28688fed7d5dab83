"""Each family's log-likelihood for the rows of one outcome, as a value that kernels can take.

The dispersion is theta = −log nu for the CMB. For the beta-binomial it follows the mean: with
v = mu (1 − mu), 1 / phi = exp(theta + shift) · v^exponent, where phi is the beta's precision. The shift makes
that exp(theta) · v at the outcome's overall mean. A kernel is compiled for a family when first used.
"""

import math
from typing import Any, NamedTuple

from numba.extending import overload

from outof.arrays import FloatArray
from outof.compiled import inner
from outof.families.betabinomial import betabinomial_row
from outof.families.blocks import BLOCK
from outof.families.conway.derivatives import conway_row
from outof.families.conway.solve import workspace
from outof.families.special import expit_pair, log_ratio

# Where each quantity starts in a batch of BLOCK samples: four that `fill` reads, and four that it writes.
Y_AT, N_AT, LOGIT_AT, DISPERSION_AT, LOGLIK_AT, SCORE_AT, CURVATURE_AT, VARIANCE_AT, BATCH_SIZE = range(
    0, 9 * BLOCK, BLOCK
)
_VECTOR = 4  # samples in one vector instruction


class BetaBinomialRows(NamedTuple):
    def fill(self, batch: FloatArray, size: int, exponent: float) -> None:
        """The log-likelihood (up to a constant), its score and curvature in the logit, and v."""
        for i in range((size + _VECTOR - 1) // _VECTOR * _VECTOR):  # a remainder costs more than padding
            logit = batch[LOGIT_AT + i]
            mu, rest = expit_pair(logit)
            v = mu * rest
            log_phi = -batch[DISPERSION_AT + i] - exponent * log_ratio(v, 1.0, v - 1)[0]
            jet = betabinomial_row(batch[Y_AT + i], batch[N_AT + i], 0.0, logit, log_phi)
            value, d_logit, d_phi, d_logit2, d_both, d_phi2 = jet[:6]  # derivatives in logit and log phi
            drift = exponent * (mu - rest)  # ∂ log phi / ∂ logit
            batch[LOGLIK_AT + i], batch[SCORE_AT + i] = value, d_logit + drift * d_phi
            batch[CURVATURE_AT + i] = (
                d_logit2 + drift * (2 * d_both + drift * d_phi2) + 2 * exponent * v * d_phi
            )
            batch[VARIANCE_AT + i] = v

    def working_weight(self, n: float, v: float, dispersion: float, exponent: float) -> float:
        """One over the variance of a sample's logit."""
        per_phi = math.exp(dispersion) * (v if exponent == 1 else math.sqrt(v))
        return n * v * (1 + per_phi) / (1 + n * per_phi)


class ConwayRows(NamedTuple):
    workspace: FloatArray

    def fill(self, batch: FloatArray, size: int, exponent: float) -> None:
        for i in range(size):
            logit, nu = batch[LOGIT_AT + i], math.exp(-batch[DISPERSION_AT + i])
            mu, rest = expit_pair(logit)
            jet = conway_row(batch[Y_AT + i], batch[N_AT + i], logit, nu, self.workspace)
            value, d_logit, _, d_logit2 = jet[:4]
            batch[LOGLIK_AT + i], batch[SCORE_AT + i] = value, d_logit
            batch[CURVATURE_AT + i], batch[VARIANCE_AT + i] = d_logit2, mu * rest

    def working_weight(self, n: float, v: float, dispersion: float, exponent: float) -> float:
        return n * v / min(math.exp(dispersion), 1 + n * v)  # no CMB is more variable than a geometric


FamilyRows = BetaBinomialRows | ConwayRows


def conway_rows() -> ConwayRows:
    return ConwayRows(workspace())


def fill_rows(rows: FamilyRows, batch: FloatArray, size: int, exponent: float) -> None:
    rows.fill(batch, size, exponent)


def working_weight(rows: FamilyRows, n: float, v: float, dispersion: float, exponent: float) -> float:
    return rows.working_weight(n, v, dispersion, exponent)


# numba cannot call a named tuple's methods, so it is told which one each function stands for.
def _compiled_fill(rows: Any, batch: Any, size: Any, exponent: Any) -> Any:
    method = inner(rows.instance_class.fill)
    return lambda rows, batch, size, exponent: method(rows, batch, size, exponent)


def _compiled_weight(rows: Any, n: Any, v: Any, dispersion: Any, exponent: Any) -> Any:
    method = inner(rows.instance_class.working_weight)
    return lambda rows, n, v, dispersion, exponent: method(rows, n, v, dispersion, exponent)


# Without `strict`, a lambda need not repeat the annotations.
overload(fill_rows, strict=False)(_compiled_fill)
overload(working_weight, strict=False)(_compiled_weight)
