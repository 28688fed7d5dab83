"""`s()` and `te()`: a smooth's penalised part, as normal effects on its basis functions (Wahba, 1978)."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from outof.arrays import FloatArray
from outof.priors import HalfT, Prior
from outof.terms.design import Penalties
from outof.terms.term import RandomTerm, TableRow, VarianceParameter

_LEAST_SD = 1e-100  # stands for zero where it would divide
_LARGEST_THETA = 30  # short of overflow, and far past any sd at which a penalty still acts
# A curve with ten waves needs an sd of hundreds, so the prior must have a long tail.
_SD_PRIOR = HalfT(1, 1)


class Smooth(RandomTerm):
    """Each penalty has an sd: how far, under the prior, the curve typically is from a straight line.

    The sd is sinh θ. So zero is an ordinary point, and a large sd moves on the log scale, where the
    likelihood is nearly quadratic.
    """

    structure = "s"
    belongs_to_mean = True
    is_dense = True

    @property
    def penalties(self) -> Penalties:
        assert self.design.penalties
        return self.design.penalties

    @cached_property
    def parameters(self) -> tuple[VarianceParameter, ...]:
        return (VarianceParameter("sd"),) * len(self.penalties.names)

    @cached_property
    def scaling(self) -> FloatArray:
        """The basis has scaled its columns already."""
        return np.eye(self.slots)

    def effect_sds(self, sds: FloatArray) -> FloatArray:
        """Λ's diagonal, from positive sds along the last axis. The penalties add up as precisions."""
        return np.asarray((sds**-2.0 @ self.penalties.shares) ** -0.5)

    def factor(self, theta: FloatArray) -> tuple[FloatArray, FloatArray]:
        sds = np.maximum(self.natural(theta), _LEAST_SD)
        diagonal, shares = self.effect_sds(sds), self.penalties.shares
        by_sd = shares * (diagonal / sds[:, None] * (shares > 0)) ** 3
        slopes = by_sd * (np.where(theta < 0, -1, 1) * np.hypot(1, sds))[:, None]
        return np.diag(diagonal * (diagonal > _LEAST_SD**0.5)), slopes[:, :, None] * self.scaling

    def natural(self, theta: FloatArray) -> FloatArray:
        return np.asarray(np.sinh(np.minimum(np.abs(theta), _LARGEST_THETA)))

    def theta_for(self, natural: FloatArray) -> FloatArray:
        return np.arcsinh(natural)

    def start(self, sds: FloatArray) -> FloatArray:
        return self.theta_for(np.full(self.size, sds.mean()))

    def independent_sets(self) -> Iterator[tuple[int, slice]]:
        """None: effects that rest on all the rows are close enough to normal."""
        return iter(())

    def table_rows(self) -> Iterator[TableRow]:
        return iter(())

    @property
    def parameter_labels(self) -> list[str]:
        return [f"{self.name}: {name}" for name in self.penalties.names] if self.size > 1 else [self.name]

    @cached_property
    def sd_units(self) -> FloatArray:
        return np.ones(self.size)

    def sd_prior(self, which: int) -> Prior:
        return _SD_PRIOR
