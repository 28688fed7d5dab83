"""`ar1`: a stationary series at any times (the Ornstein-Uhlenbeck process; Jones and Boadi-Boateng, 1991)."""

from functools import cached_property

import numpy as np

from outof.arrays import FloatArray
from outof.terms.series import SeriesTerm
from outof.terms.term import Precision, VarianceParameter

_LARGEST_SINE = 1 - 1e-7  # Q is infinite at a correlation of ±1
_GAP_DIGITS = 9  # so that 0.1, 0.2, 0.3 are evenly spaced
_START = np.sin(0.3)  # a mild correlation between typical neighbours


class Autoregressive(SeriesTerm):
    """Times that are k of the smallest steps apart have the correlation rᵏ.

    θ is the standard deviation and an angle, with tan(arcsin r) = √m tan(angle) for a median gap of m
    steps. So the angle follows the correlation of typical neighbours, however small the smallest step is.
    A negative r changes sign with each whole step.
    """

    structure = "ar1"
    order = 1

    @property
    def parameters(self) -> tuple[VarianceParameter, ...]:
        return VarianceParameter("sd"), VarianceParameter("corr")

    def theta_for(self, natural: FloatArray) -> FloatArray:
        sd, correlation = natural
        cosine = np.sqrt(max((1 - correlation) * (1 + correlation), 0) * self._median_gap)
        return np.array([sd, np.arctan2(correlation, cosine)])

    def natural(self, theta: FloatArray) -> FloatArray:
        return np.array([abs(theta[0]), self._correlation(np.sin(theta[1])) if theta[0] else np.nan])

    def start(self, sds: FloatArray) -> FloatArray:
        return self.theta_for(np.append(sds, _START ** (1 / self._median_gap)))

    def nearest_boundary(self, theta: FloatArray) -> FloatArray:
        return np.array([0.0, np.pi * (np.floor(theta[1] / np.pi) + 0.5)])

    def precision(self, theta: FloatArray) -> Precision:
        """Each effect is c times the one before plus noise of variance 1 − c², where c = r to the gap."""
        gaps, median = self._gaps, self._median_gap
        sine = _LARGEST_SINE * np.sin(theta[1])
        magnitude, stretch = abs(self._correlation(sine)), 1 + (median - 1) * sine**2
        signs = (-1.0) ** np.rint(gaps) if sine < 0 else 1.0
        carried = signs * magnitude**gaps
        by_angle = np.copysign(np.sqrt(median / stretch**3), sine) * _LARGEST_SINE * np.cos(theta[1])
        carried_slopes = signs * gaps * magnitude ** (gaps - 1) * by_angle
        with np.errstate(divide="ignore"):  # at r = 0
            # 1 − r² is known without subtraction, which matters where r is within rounding of 1.
            precisions = -1 / np.expm1(gaps * np.log1p(-(1 - sine) * (1 + sine) / stretch))
        values = self._tridiagonal(carried**2 * precisions, -carried * precisions)
        values[: self.width] += 1
        slopes = self._tridiagonal(*np.array([2 * carried, -1 - carried**2]) * precisions**2 * carried_slopes)
        determinant_slopes = np.array([0.0, 2 * (carried * precisions) @ carried_slopes])
        return Precision(values, np.outer([0, 1], slopes), np.log(precisions).sum(), determinant_slopes)

    def _correlation(self, sine: float) -> float:
        """r, from the sine of the angle."""
        median = self._median_gap
        return float(np.clip(sine * np.sqrt(median / (1 + (median - 1) * sine**2)), -1, 1))

    def _tridiagonal(self, at_both_ends: FloatArray, between: FloatArray) -> FloatArray:
        """At the `entries`, from what each gap adds to the diagonal at its two ends and to the band."""
        values = np.concatenate([at_both_ends, [0.0], between])
        values[1 : self.width] += at_both_ends
        return values

    @cached_property
    def _gaps(self) -> FloatArray:
        """Between neighbouring time points, in smallest steps."""
        gaps = np.diff(self.series.positions)
        return np.asarray((gaps / gaps.min()).round(_GAP_DIGITS))

    @cached_property
    def _median_gap(self) -> float:
        """Between a level's consecutive observations; levels may each have times of their own."""
        assert self.design.times is not None
        levels, times = np.divmod(np.unique(self.design.codes * self.width + self.design.times), self.width)
        gaps = np.diff(np.append(0, np.cumsum(self._gaps))[times])[levels[1:] == levels[:-1]]
        return float(np.median(gaps)) if len(gaps) else 1.0
