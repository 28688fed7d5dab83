"""Rows whose mean, dispersion or zero probability has reached a limit.

Separation, ρ = 0, ν = ∞ and no extra zeros are one situation: some rows are at a limit, and the directions
that move only those rows are not determined. Such rows are pinned there and those directions dropped.
"""

from dataclasses import dataclass, replace

import numpy as np

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.basis import split_space
from outof.engine.model import Model, Predictor

_NEGLIGIBLE = 1e-7
_SILENT = 1e-9
_PAST_THE_LIMIT = 1e3  # no random effect brings a pinned row back


@dataclass(frozen=True)
class Limit:
    """One predictor's rows at a limit. Directions are in its orthogonal basis."""

    sides: IntArray  # −1 or +1 for a row at its lower or upper limit, else 0
    silent: BoolArray  # rows whose likelihood is the same whatever this predictor is
    free: FloatArray  # (rank, determined): the directions that the other rows determine
    null: FloatArray  # (rank, undetermined)
    edges: FloatArray  # (distinct rows at a limit, undetermined): each of these runs to +∞

    def values(self, functions: FloatArray) -> FloatArray:
        """What the undetermined directions add to linear functions: 0, ±∞, or NaN if it could be anything."""
        added = np.zeros(len(functions))
        if not self.null.shape[1]:
            return added
        parts = functions @ self.null
        lengths = np.linalg.norm(parts, axis=1)
        loose = np.flatnonzero(lengths > _NEGLIGIBLE * np.linalg.norm(functions, axis=1))
        distinct, which = np.unique(
            np.round(parts[loose] / lengths[loose, None], 9), axis=0, return_inverse=True
        )
        added[loose] = np.array([self._divergence(part) for part in distinct])[which]
        return added

    def _divergence(self, part: FloatArray) -> float:
        """By Farkas' lemma a function rises with all the edges only if it is a positive mix of them."""
        if not len(self.edges):
            return np.nan
        alignment = self.edges @ part
        for sign in (1.0, -1.0):
            if (sign * alignment).max() > 1 - 1e-8:
                return sign * np.inf
        from scipy.optimize import nnls

        mixes = [sign for sign in (1.0, -1.0) if nnls(self.edges.T, sign * part)[1] < 1e-6]
        return mixes[0] * np.inf if mixes else np.nan


def no_limit(predictor: Predictor) -> Limit:
    rank, rows = predictor.columns.shape
    return Limit(
        np.zeros(rows, np.int8), np.zeros(rows, bool), np.eye(rank), np.empty((rank, 0)), np.empty((0, 0))
    )


def find_limits(model: Model, predictors: FloatArray, tolerance: float) -> tuple[Limit, ...]:
    """The rows that can run to a limit, changing their log-likelihood by less than `tolerance`."""
    components, rows = (
        list(model.likelihood.components),
        model.likelihood.on(replace(model.counts, weights=None)),
    )
    predictors = predictors.copy()
    limits = [no_limit(predictor) for predictor in model.predictors]

    def value_with(owner: int, value: FloatArray | float) -> FloatArray:
        moved = predictors.copy()
        moved[owner] = value
        return np.asarray(rows(moved, 0)[0])

    def examine(owner: int, silent: BoolArray | None = None) -> None:
        ends = model.likelihood.components[components[owner]].limits
        here = value_with(owner, predictors[owner])
        below, above = (np.abs(value_with(owner, end) - here) for end in ends)
        sides = np.where(np.minimum(below, above) < tolerance, np.where(above < below, 1, -1), 0)
        if silent is None:
            silent = np.maximum(below, above) < _SILENT
        else:  # a certain zero is put down to the mean where it can be
            sides[(model.counts.successes == 0) & (here > -tolerance)] = -1
        limit = limits[owner] = _reachable(model.predictors[owner], np.where(silent, 0, sides), silent)
        predictors[owner] = np.choose(limit.sides + 1, [ends[0], predictors[owner], ends[1]])

    examine(0, limits[0].silent)
    if "zi" in components:
        examine(len(components) - 1)
        if (always_zero := limits[-1].sides > 0).any():
            examine(0, always_zero)
    if "disp" in components:
        examine(1)
    return tuple(limits)


def pin(model: Model, limits: tuple[Limit, ...]) -> Model:
    """The model in the determined directions, with the rows at a limit held there."""
    predictors = []
    for predictor, limit, component in zip(
        model.predictors, limits, model.likelihood.components.values(), strict=True
    ):
        low, high = component.limits
        offset = np.choose(limit.sides + 1, [low - _PAST_THE_LIMIT, predictor.offset, high + _PAST_THE_LIMIT])
        pinned = Predictor(limit.free.T @ predictor.columns * (limit.sides == 0), offset)
        predictors.append(pinned if limit.null.shape[1] else predictor)
    return replace(model, predictors=tuple(predictors))


def pinned_parameters(model: Model, limits: tuple[Limit, ...], parameters: FloatArray) -> FloatArray:
    """The parameters of the pinned model that leave the other rows as they are."""
    coefficients = [
        parameters[span] @ limit.free / (limit.free**2).sum(axis=0)
        for limit, span in zip(limits, model.spans, strict=True)
    ]
    return np.concatenate([*coefficients, parameters[model.theta]])


def _reachable(predictor: Predictor, sides: IntArray, silent: BoolArray) -> Limit:
    """Keep the rows that one direction takes to their limits together, while it moves no other row."""
    sides = sides.astype(np.int8)
    while True:
        free, null = split_space(predictor.columns[:, (sides == 0) & ~silent])
        if not null.shape[1]:
            return replace(no_limit(predictor), silent=silent)
        candidates = np.flatnonzero(sides)
        edges = predictor.columns[:, candidates].T @ null * sides[candidates, None]
        lengths = np.linalg.norm(edges, axis=1)
        moving = lengths > 10 * _NEGLIGIBLE
        distinct, which = np.unique(
            np.round(edges[moving] / lengths[moving, None], 10), axis=0, return_inverse=True
        )
        sides[candidates[~moving]] = 0
        rising = _rise_together(distinct)
        if rising.all():
            return Limit(sides, silent, free, null, distinct)
        sides[candidates[moving][~rising[which]]] = 0


def _rise_together(edges: FloatArray) -> BoolArray:
    """The largest set of edges that one direction raises, while it lowers none."""
    count, width = edges.shape
    if not count or (edges @ np.linalg.lstsq(edges, np.ones(count))[0] > 1e-3).all():
        return np.ones(count, bool)
    from scipy import sparse
    from scipy.optimize import linprog

    # Maximise Σt subject to t ≤ edges d and 0 ≤ t ≤ 1.
    result = linprog(
        np.append(np.zeros(width), -np.ones(count)),
        A_ub=sparse.hstack([-edges, sparse.eye_array(count)]),
        b_ub=np.zeros(count),
        bounds=[(-1e7, 1e7)] * width + [(0, 1)] * count,
    )
    return np.asarray(result.x[width:] > 0.5) if result.success else np.zeros(count, bool)
