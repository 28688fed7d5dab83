"""Standard errors from the scatter of independent clusters, which assume no distribution for the counts.

HC2 is MacKinnon and White's (1985). CR2, and the degrees of freedom of both, are Bell and McCaffrey's (2002).
Those of a joint test are Pustejovsky and Tipton's (2018). All is done in coordinates where the information is
the identity. A cluster's share L of it has rank p at most, so no matrix has a cluster's rows squared.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from outof.arrays import BoolArray, FloatArray, IntArray, chunks
from outof.basis import inverse_root

_FULL_LEVERAGE = 1 - 1e-6  # fitted exactly, but for rounding
_NO_LEVERAGE = 1e-12  # what rounding leaves of zero
# With less, the rows of a unit need not be made orthogonal: an error then changes by the square of this.
_SLIGHT_LEVERAGE = 0.01
_RIDGE = 1e-8  # of its trace, which gives a singular L a Cholesky factor
_NO_INFLUENCE = 1e-8  # a share of a function's variance; it does not rest on such a cluster
_BATCH_ROWS, _BATCH_ENTRIES = 2**14, 2**21  # keep the work arrays near the processor's cache
_AMPLE_DF = 1e4  # past it a t is a z to four digits
# Exact df get about a second of arithmetic. The overhead counts as so many more clusters and coefficients.
_MOST_WORK, _OVERHEAD = 2e9, 100


@dataclass(frozen=True)
class Units:
    """The independent units: clusters of rows, or each occurrence of a row."""

    codes: IntArray  # of each row
    repeats: FloatArray  # of each unit

    @classmethod
    def of(cls, clusters: IntArray | None, repeats: FloatArray) -> "Units":
        """The `repeats` of a row in a cluster all lie in that cluster."""
        if clusters is None:
            return cls(np.arange(len(repeats)), repeats)
        return cls(clusters, np.ones(clusters.max() + 1))

    def scores(self, columns: FloatArray, row_scores: FloatArray) -> FloatArray:
        """(units, columns): the sums of X'e, for one occurrence of each unit."""
        sums = np.empty((len(columns), len(self.repeats)))
        for column, total in zip(columns, sums, strict=True):
            total[:] = np.bincount(self.codes, column * row_scores, len(total))
        return np.asarray((sums / self.repeats).T)

    def batches(self) -> Iterator[tuple[IntArray, IntArray]]:
        """Units of about one size, with their rows as (units, rows), filled up with −1."""
        sizes = np.bincount(self.codes)
        order = np.argsort(self.codes.astype(np.min_scalar_type(len(sizes))), kind="stable")
        starts, size_classes = np.cumsum(sizes) - sizes, np.frexp(sizes - 1)[1]
        for size_class in np.flatnonzero(np.bincount(size_classes)):
            alike = np.flatnonzero(size_classes == size_class)
            places = np.arange(sizes[alike].max())
            for chunk in chunks(len(alike), _BATCH_ROWS // len(places)):
                units = alike[chunk]
                rows = order.take(starts[units, None] + places, mode="clip")
                yield units, np.where(places < sizes[units, None], rows, -1)


@dataclass(frozen=True)
class _Batch:
    """Some units, each as a few orthogonal rows R with R'R = L."""

    units: IntArray
    rows: FloatArray  # (units, rank, coefficients)
    weights: FloatArray  # (units, 1): sampling weights, by which the variance of a score exceeds L
    repeats: FloatArray  # (units, 1)

    @cached_property
    def leverages(self) -> FloatArray:
        """(units, rank): the eigenvalues of L."""
        return np.asarray(np.einsum("urp,urp->ur", self.rows, self.rows))

    @cached_property
    def inflation(self) -> FloatArray:
        """1 / (1 − leverage), and 0 where the unit is fitted exactly."""
        return 1 / np.where(self.leverages > _FULL_LEVERAGE, np.inf, 1 - self.leverages)

    def total(self, left: FloatArray, factors: FloatArray) -> FloatArray:
        """Σ left' diag(factors) R"""
        return np.tensordot(left * (factors * self.repeats)[:, :, None], self.rows, ((0, 1), (0, 1)))


class Sandwich:
    """How much each unit weighs in a weighted least-squares fit, and what follows for its scatter."""

    def __init__(
        self,
        matrix: FloatArray,
        units: Units,
        remainder: FloatArray | None = None,
        sampling_weights: FloatArray | None = None,
    ) -> None:
        """`matrix` is √W X, as (rows, coefficients). With random effects, `remainder` is V⁻¹X / √W."""
        self.count = float(units.repeats.sum())
        self._repeats = units.repeats
        self._information = matrix.T @ (matrix if remainder is None else remainder)
        self.root = inverse_root(self._information)  # times its transpose, the inverse of the information
        self._batches = []
        for members, rows in units.batches():
            repeats = units.repeats[members, None]
            left = self._whitened(matrix, rows, repeats)
            right = left if remainder is None else self._whitened(remainder, rows, repeats)
            weights = np.ones_like(repeats)
            if sampling_weights is not None:
                shares = np.einsum("urp,urp->ur", left, left) + _NO_LEVERAGE * (rows >= 0)
                weights = np.average(sampling_weights[rows], 1, shares, keepdims=True)
            self._batches.append(_Batch(members, _reduced_rows(left, right), weights, repeats))
        self._variance = sum(batch.total(batch.rows, batch.weights) for batch in self._batches)  # of a score
        self._unseen = np.vstack([batch.rows[batch.leverages > _FULL_LEVERAGE] for batch in self._batches])

    def _whitened(self, matrix: FloatArray, rows: IntArray, repeats: FloatArray) -> FloatArray:
        """(units, rows, coefficients), for one occurrence of each unit."""
        taken = (matrix.take(rows.ravel(), axis=0) @ self.root).reshape(*rows.shape, self.root.shape[1])
        taken[rows < 0] = 0
        return taken if repeats.max() == 1 else taken / np.sqrt(repeats)[:, :, None]

    @property
    def unseen_count(self) -> int:
        """The number of directions that one unit alone determines."""
        return len(self._unseen)

    def plain_meat(self, scores: FloatArray) -> FloatArray:
        """The covariance of the total of the units' scores, times G / (G − 1)."""
        return np.asarray(scores.T * self._repeats @ scores * self.count / max(self.count - 1, 1))

    def adjusted_meat(self, scores: FloatArray) -> FloatArray:
        """The same from (I − L)^−½ times each score, which undoes its shrinking by the fit."""
        meat, back = np.zeros(self._information.shape), self.root.T @ self._information
        for batch in self._batches:
            # The share of its variance that a residual keeps. With equal weights it is 1 − leverage.
            spread = np.tensordot(batch.rows, self._variance, 1)
            kept = 1 - 2 * batch.leverages + np.einsum("urp,urp->ur", spread, batch.rows) / batch.weights
            growth = np.where(batch.inflation > 0, np.maximum(kept, _NO_LEVERAGE) ** -0.5, 0) - 1
            given = scores[batch.units]
            along = np.einsum("urp,up->ur", batch.rows, given @ self.root)
            along *= growth / np.where(batch.leverages > _NO_LEVERAGE, batch.leverages, np.inf)
            adjusted = given + np.einsum("ur,urp->up", along, batch.rows) @ back
            meat += (adjusted * batch.repeats).T @ adjusted
        return meat

    def is_unseen(self, functions: FloatArray) -> BoolArray:
        """Whether each function rests on a unit that is fitted exactly, whose scatter is not seen."""
        directions = functions @ self.root
        unseen = np.square(directions @ self._unseen.T).sum(axis=1)
        return np.asarray(unseen > _NO_INFLUENCE * np.square(directions).sum(axis=1))

    def df(self, functions: FloatArray) -> FloatArray:
        """Of each function's estimated variance; NaN if it `is_unseen`, and G − 1 for a constant."""
        directions = functions @ self.root
        variances = np.einsum("fp,fp->f", directions @ self._variance, directions)
        df = np.where(self.is_unseen(functions) | np.isnan(variances), np.nan, self.count - 1)
        varying = (variances > 0) & ~np.isnan(df)
        df[varying] = self._wishart_df((directions[varying] / np.sqrt(variances[varying, None]))[:, :, None])
        return df

    def joint_df(self, functions: FloatArray) -> float:
        """Those of the Wishart distribution that varies as much as the functions' estimated covariance."""
        directions = (functions @ self.root).T
        directions = directions @ inverse_root(directions.T @ self._variance @ directions)
        if self.is_unseen(functions).any():
            return np.nan
        return float(self._wishart_df(directions[None])[0]) if directions.size else self.count - 1

    def _wishart_df(self, tests: FloatArray) -> FloatArray:
        """For (tests, coefficients, functions) of unit covariance. In a huge table, the fewest are exact."""
        _, width, count = tests.shape
        df, size = self._cautious_df(tests), width * count
        work = (len(self._repeats) + _OVERHEAD) * size * (size + _OVERHEAD)
        exact = np.argsort(df)[: min(int(_MOST_WORK / max(work, 1)), (df < _AMPLE_DF).sum())]
        most_units = max(len(batch.units) for batch in self._batches)
        for chunk in chunks(len(exact), _BATCH_ENTRIES // max(size * max(size, most_units), 1)):
            df[exact[chunk]] = count * (count + 1) / self._total_variance(tests[exact[chunk]])
        return df

    @cached_property
    def _squared_shares(self) -> FloatArray:
        """Σ L² (I − L)⁻¹"""
        total = np.zeros((self.root.shape[1],) * 2)
        for batch in self._batches:
            total += batch.total(batch.rows @ batch.rows.mT @ batch.rows, batch.weights**2 * batch.inflation)
        return total

    def _cautious_df(self, tests: FloatArray) -> FloatArray:
        """From (c'Lc)² ≤ c'c c'L²c. It is exact for groups of like clusters, and otherwise too few."""
        squares = np.einsum("tqp,tpq->tq", np.tensordot(tests, self._squared_shares, (1, 0)), tests)
        return np.asarray(np.maximum(1 / np.mean(squares * np.square(tests).sum(axis=1), axis=1), 1))

    def _total_variance(self, tests: FloatArray) -> FloatArray:
        """The variances of the entries of each test's estimated covariance, added up.

        For the functions C, the terms of two units g and h have the covariance −F'F, where each has its own
        F = L (I − L)^−½ C. That of a unit with itself is C'LC.
        """
        count, width, functions = tests.shape
        total, crossed = np.zeros(count), np.zeros((count, width * functions, width * functions))
        for batch in self._batches:
            along = np.tensordot(batch.rows * np.sqrt(batch.weights)[:, :, None], tests, (2, 1))
            for sign, factors in ((1, batch.inflation > 0), (-1, batch.leverages * batch.inflation)):
                within = np.einsum("urtq,urts->utqs", along * factors[:, :, None, None], along)
                squares = np.einsum("utqs,utqs->ut", within, within) + np.einsum("utqq->ut", within) ** 2
                total += sign * batch.repeats[:, 0] @ squares
            scaled = batch.rows * np.sqrt(batch.inflation * batch.repeats)[:, :, None]
            by_unit = (scaled.mT @ along.reshape(*along.shape[:2], -1)).reshape(-1, width, count, functions)
            fitted = by_unit.transpose(2, 0, 1, 3).reshape(count, len(batch.units), -1)
            crossed += fitted.mT @ fitted
        pairs = crossed.reshape(count, width, functions, width, functions)
        return np.asarray(total + np.einsum("tiqjs,tiqjs->t", pairs, pairs + pairs.swapaxes(2, 4)))


def _reduced_rows(left: FloatArray, right: FloatArray) -> FloatArray:
    """For each unit's L = left' right: few rows R with R'R = L, orthogonal unless L is slight."""
    _, size, width = left.shape
    if size <= width and right is left:
        is_slight = np.einsum("urp,urp->u", left, left).max() < _SLIGHT_LEVERAGE
        return left if is_slight else np.linalg.eigh(left @ left.mT)[1].mT @ left
    shares = left.mT @ right
    traces = np.einsum("upp->u", shares)[:, None, None]
    if size >= width and traces.max() < _SLIGHT_LEVERAGE:
        return np.linalg.cholesky(shares + (_RIDGE * traces + _NO_LEVERAGE**2) * np.eye(width)).mT
    leverages, axes = np.linalg.eigh(shares)
    return np.asarray(axes[:, :, -size:] * np.sqrt(np.maximum(leverages[:, None, -size:], 0))).mT


def pooled_variance(
    matrix: FloatArray, residuals: FloatArray, frequencies: FloatArray, function: FloatArray
) -> tuple[float, float]:
    """The classical variance of a function of least-squares coefficients, and its degrees of freedom."""
    direction = function @ inverse_root(matrix.T * frequencies @ matrix)
    df = float(frequencies.sum() - matrix.shape[1])
    return float((direction @ direction) * (frequencies @ residuals**2) / (df or np.nan)), df


def robust_variance(
    matrix: FloatArray,
    residuals: FloatArray,
    frequencies: FloatArray,
    function: FloatArray,
    clusters: IntArray | None,
) -> tuple[float, float]:
    """Its CR2 variance, or HC2 with no clusters, and the df; NaN where there is no scatter."""
    units = Units.of(clusters, frequencies)
    sandwich = Sandwich(matrix * np.sqrt(frequencies)[:, None], units)
    meat = sandwich.adjusted_meat(units.scores(matrix.T, residuals * frequencies))
    influence, df = function @ sandwich.root @ sandwich.root.T, float(sandwich.df(function[None])[0])
    return (np.nan if np.isnan(df) else float(influence @ meat @ influence)), df
