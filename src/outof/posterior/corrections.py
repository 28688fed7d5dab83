"""What expectation propagation leaves out, from the rows' tilted moments (Opper, Paquet and Winther, 2013).

The exact posterior is the normal times Π (1 + Σₗ cₗ Heₗ(z)/l!) over rows. Expanding the product to pairs of
rows, with E[Heₗ(z) Heₗ(z')] = l! ρˡ, corrects the integral and any linear function's first three cumulants.
"""

from functools import cached_property
from math import factorial

import numpy as np
from scipy import sparse

from outof.arrays import BoolArray, FloatArray
from outof.posterior.gaussian import Linear
from outof.posterior.propagation import Approximation

_ALL_PAIRS = 500  # rows; past this, only pairs that share a random effect count
_NEGLIGIBLE = 0.002


class Corrections:
    def __init__(self, approximation: Approximation, hermite: FloatArray) -> None:
        self._approximation, self._gaussian = approximation, approximation.gaussian
        self._weights = np.tile(approximation.problem.weights, hermite.shape[1])
        self._moments = dict(enumerate(hermite.reshape(len(hermite), -1).astype(float), 1))
        self._powers: dict[int, FloatArray | sparse.csr_array] = {}

    def log_likelihood(self, rows: BoolArray | None = None) -> float:
        """The term from pairs among some rows, by default all."""
        if not self._pairs_matter:
            return 0.0
        value = 0.0
        for order in (3, 4, 5):
            own = (
                self._moments[order]
                if rows is None
                else self._moments[order] * np.resize(rows, len(self._weights))
            )
            value += (self._weights * own) @ self._others(order, own[None])[0] / (2 * factorial(order))
        return float(value)

    def correlations(self, functions: Linear, sds: FloatArray) -> FloatArray:
        """Of each function with each row's z, (functions, owners × rows)."""
        return self.rows.at(self._gaussian.responses(functions) / sds[:, None])

    def first_order(self, correlations: FloatArray, order: int) -> FloatArray:
        """The rows' single contributions to a standardised cumulant."""
        return _power(correlations, order) @ (self._weights * self._moments[order])

    def cumulants(self, functions: Linear, sds: FloatArray) -> FloatArray:
        """The mean, the variance less 1, and the third cumulant of each standardised function."""
        linked = self.correlations(functions, sds)
        cumulants = np.array([self.first_order(linked, order) for order in (1, 2, 3)])
        if self._pairs_matter:
            weights, moments, (by_mean, by_variance) = self._weights, self._moments, self._pair_terms
            skews, tails = moments[3] * linked, moments[4] * linked
            other_skews = self._others(2, skews)
            cumulants[0] += linked @ by_mean
            cumulants[1] += linked**2 @ by_variance
            cumulants[1] += (skews * other_skews / 2 + tails * self._others(3, tails) / 6) @ weights
            cumulants[2] += 1.5 * (tails * linked * other_skews) @ weights
        return cumulants

    def local_cumulants(self, functions: Linear, sds: FloatArray) -> FloatArray:
        """The same for many functions, each seen as tied to the rows only through its own random effects."""
        cumulants, gaussian = np.zeros((3, len(functions))), self._gaussian
        for slot in range(len(functions.columns)):
            effects, columns = functions.slot(slot), functions.columns[slot]
            linked = gaussian.covariance(functions, effects) / (sds * self._effect_sds[columns])
            skews = (self._weights * self._moments[3]) @ self._carriers**3
            cumulants[2] += linked**3 * skews[columns]
        return cumulants

    @cached_property
    def rows(self) -> Linear:
        """Each row's z."""
        rows, whitening = self._approximation.rows, self._approximation.whitening

        def mixed(parts: list[FloatArray]) -> FloatArray:
            return np.hstack(
                [sum(weight * part for weight, part in zip(own, parts, strict=True)) for own in whitening]
            )

        columns = np.tile(rows[0].columns, len(rows))
        return Linear(columns, mixed([own.values for own in rows]), mixed([own.border for own in rows]))

    @cached_property
    def _pairs_matter(self) -> bool:
        totals = {order: self._weights @ np.abs(self._moments[order]) for order in (3, 4)}
        some = len(self._weights) <= _ALL_PAIRS or len(self._approximation.rows[0].columns)
        return bool(some and totals[3] ** 2 / 12 + totals[4] ** 2 / 48 > _NEGLIGIBLE)

    @cached_property
    def _pair_terms(self) -> tuple[FloatArray, FloatArray]:
        moments = self._moments
        third, fourth = (self._others(order, moments[order][None])[0] / factorial(order) for order in (3, 4))
        return self._weights * (moments[4] * third + moments[5] * fourth), self._weights * moments[5] * third

    def _others(self, order: int, values: FloatArray) -> FloatArray:
        """Σⱼ ρᵢⱼˡ valuesⱼ over the other rows, and over the other copies of a row."""
        if len(self._weights) <= _ALL_PAIRS:
            return np.asarray((values * self._weights) @ self._row_power(order) - values)
        carriers = self._carriers**order
        return np.asarray(
            (values * self._weights) @ carriers @ carriers.T - values * (carriers**2).sum(axis=1)
        )

    def _row_power(self, order: int) -> FloatArray:
        if order not in self._powers:
            self._powers[order] = (
                self._row_power(order - 1) * self._row_power(1)
                if order > 1
                else self.correlations(self.rows, np.ones(len(self._weights)))
            )
        return self._powers[order]

    @cached_property
    def _effect_sds(self) -> FloatArray:
        every = np.arange(len(self._gaussian.mean))
        return np.sqrt(self._gaussian.factor.inverse_entries(every, every))

    @cached_property
    def _carriers(self) -> sparse.csr_array:
        """The correlation of each row with its own random effects, (rows, latent variables)."""
        rows, slots = self.rows, len(self.rows.columns)
        linked = [self._gaussian.covariance(rows, rows.slot(slot)) for slot in range(slots)]
        values = np.reshape(linked, rows.columns.shape) / self._effect_sds[rows.columns]
        entries = values.T.ravel(), rows.columns.T.ravel(), slots * np.arange(len(rows) + 1)
        return sparse.csr_array(entries, shape=(len(rows), len(self._effect_sds)))


def _power(values: FloatArray, order: int) -> FloatArray:
    """NumPy's own is many times slower past the square."""
    return values if order == 1 else values * _power(values, order - 1)
