"""Marginal means and slopes: functions of the estimates, one for each cell of a grid."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from outof.arrays import FloatArray
from outof.engine.estimates import Linear
from outof.errors import check_choice
from outof.estimands.averaging import WEIGHTS, averaged_part, shares, whole_part
from outof.estimands.grid import Grid, Names, covariate, reference_grid, without_random
from outof.estimands.predictions import Linked, linked_quantity
from outof.families.links import Identity, Link
from outof.formula import Design, Part
from outof.inference.fitted import Fitted
from outof.inference.reference.distribution import critical_value
from outof.inference.wald import Inferred, infer

MOST_PROFILES = 300
_RELATIVE_STEP = 1e-4


@dataclass(frozen=True)
class Request:
    component: str  # a part of the model, or "response" for the mean with its extra zeros
    type: str
    weights: str
    random: str
    trend: str | None = None

    def __post_init__(self) -> None:
        check_choice("component", self.component, ["cond", "disp", "zi", "response"])
        check_choice("type", self.type, ["link", "response"])
        check_choice("weights", self.weights, WEIGHTS)
        check_choice("random", self.random, ["zero", "average"])

    @property
    def part(self) -> str:
        return "cond" if self.component == "response" else self.component

    def components(self, design: Design) -> list[str]:
        design.part(self.part)
        return [self.part, *["zi"] * (self.component == "response" and "zi" in design.parts)]

    def grid(self, design: Design, specs: Names, by: Names | None, at: Mapping[str, Any] | None) -> Grid:
        used = design if self.random == "average" else without_random(design)
        return reference_grid(used, self.components(design), specs, by, at, self.trend)


@dataclass(frozen=True)
class Cells:
    fitted: Fitted
    grid: Grid
    request: Request
    linked: Linked
    part: Part  # the linear predictor of each cell; it is the mean itself where `linked` is exact
    points: dict[str, Part]  # the rows that `linked` is made from

    @property
    def on_response_scale(self) -> bool:
        return self.request.type == "response"

    @property
    def is_exact(self) -> bool:
        return self.linked.linear.exact is not None

    @property
    def has_extra_zeros(self) -> bool:
        return len(self.points) > 1

    def inferred(self, level: float) -> Inferred:
        """On the link scale. A mean that diverges has a one-sided profile limit."""
        linear = self.linked.linear
        inferred = infer(self.fitted, linear, level, test=False, most_profiles=MOST_PROFILES)
        if self.is_exact or self.request.trend:
            return inferred
        for end, side in ((inferred.upper, -np.inf), (inferred.lower, np.inf)):
            if (diverging := linear.value == side).any():
                end[diverging] = self._with_limits(side, level)[diverging]
        if (
            unbounded := (linear.value == -np.inf) & (inferred.upper == np.inf)
        ).any() and self.has_extra_zeros:
            inferred.upper[unbounded] = self._limit_of_zeros(level)[unbounded]
        return inferred

    def _limit_of_zeros(self, level: float) -> FloatArray:
        """For a cell that could be all extra zeros: k rows are zero with chance at most (1 − mean)^k."""
        grid, fitted = self.grid, self.fitted
        names = [name for name in grid.shown if name in grid.discrete]
        codes = {name: grid.observed(name) for name in names}
        zero = np.all(
            [fitted.estimates.predictors[0] == -np.inf, *(own >= 0 for own in codes.values())], axis=0
        )
        positions = grid.position(names, codes, len(zero))[zero]
        rows = np.bincount(positions, fitted.design.counts.frequencies[zero], grid.size(names))
        rows = rows[grid.position(names, grid.combinations(grid.shown), grid.size(grid.shown))]
        with np.errstate(divide="ignore"):
            limit = self.linked.link.forward(-np.expm1(-(critical_value(level) ** 2) / (2 * rows)))
        return limit if fitted.likelihood.family.bounded else np.full(len(rows), np.inf)

    def _with_limits(self, side: float, level: float) -> FloatArray:
        """The means once each predictor that takes them to `side` is put at its profile limit."""
        points = {}
        for name, part in self.points.items():
            linear = self.fitted.estimates.linear(name, part.matrix, part.offset)
            own = -side if name != self.request.part else side  # extra zeros lower the mean
            inferred = infer(self.fitted, linear, level, test=False, most_profiles=MOST_PROFILES)
            limit = np.where(linear.value == own, inferred.upper if own < 0 else inferred.lower, -own)
            moved = (linear.value == own) | (np.isnan(linear.value) & (name != self.request.part))
            points[name] = replace(
                part, matrix=part.matrix * ~moved[:, None], offset=np.where(moved, limit, part.offset)
            )
        return _linked(self.fitted, self.grid, self.request, points).linear.value


def marginal_means(fitted: Fitted, grid: Grid, request: Request) -> Cells:
    if request.type == "response" and is_per_trial(fitted):
        grid = replace(grid, design=_without_trials(fitted.design))
    part = averaged_part(grid, request.part, request.weights)
    points = {request.part: part}
    if request.component == "response":
        points = {name: whole_part(grid, name) for name in request.components(fitted.design)}
    return Cells(fitted, grid, request, _linked(fitted, grid, request, points), part, points)


def is_per_trial(fitted: Fitted) -> bool:
    """Whether the mean is a count with an offset of log n, which the response scale shows as a proportion."""
    return not fitted.likelihood.family.bounded and fitted.design.recipe.total is not None


def _without_trials(design: Design) -> Design:
    recipe, mean = design.recipe, design.recipe.components["cond"]
    offsets = tuple(
        own for own in mean.formula.offsets if not (own.calls("log") and own.args == (recipe.total,))
    )
    mean = replace(mean, formula=replace(mean.formula, offsets=offsets))
    return replace(design, recipe=replace(recipe, components=recipe.components | {"cond": mean}))


def marginal_slopes(fitted: Fitted, grid: Grid, request: Request, name: str) -> Cells:
    """By central differences, since the covariate may enter through any function."""
    column, at = covariate(fitted.design, name), np.array(grid.values[name])
    reach = np.full(len(at), np.ptp(column) or 1.0)
    if column.min() >= 0:  # it may be under a logarithm or a root
        reach = np.where(at > 0, np.minimum(reach, at), reach)
    if name not in grid.shown:
        reach[:] = reach.min()
    steps = _RELATIVE_STEP * reach
    below, above = (marginal_means(fitted, grid.shifted(name, sign * steps), request) for sign in (-1, 1))
    width = 2 * steps[grid.combinations(grid.shown).get(name, np.zeros(grid.size(grid.shown), int))]
    part = replace(
        above.part,
        matrix=(above.part.matrix - below.part.matrix) / width[:, None],
        offset=(above.part.offset - below.part.offset) / width,
    )
    if request.type == "link" and above.is_exact:
        linear = fitted.estimates.linear(request.part, part.matrix, part.offset)
    else:
        low, high = (
            relinked(own.linked, Identity() if request.type == "response" else own.linked.link)
            for own in (below, above)
        )
        finite = np.isfinite(above.linked.linear.value)
        with np.errstate(invalid="ignore"):
            value = np.where(finite, (high.value - low.value) / width, np.nan)
        linear = Linear(value, (high.gradient - low.gradient) / width[:, None])
    return Cells(fitted, grid, request, Linked(linear, Identity()), part, {})


def relinked(linked: Linked, link: Link) -> Linear:
    """The same quantity on the scale of another link, by the delta method."""
    linear = linked.linear
    if link == linked.link:
        return linear
    with np.errstate(divide="ignore", invalid="ignore"):  # at a limit
        value = link.forward(linked.link.inverse(linear.value))
        slope = np.nan_to_num(linked.link.slope(linear.value) / link.slope(value), posinf=0)
    return Linear(value, slope[:, None] * linear.gradient)


def unlinked(inferred: Inferred, link: Link) -> Inferred:
    """Estimates and intervals through the inverse link. Tests stay as they are."""
    estimate, lower, upper = link.inverse(np.array([inferred.estimate, inferred.lower, inferred.upper]))
    with np.errstate(invalid="ignore"):
        se = link.slope(inferred.estimate) * inferred.se
    return replace(inferred, estimate=estimate, se=se, lower=lower, upper=upper)


def _linked(fitted: Fitted, grid: Grid, request: Request, points: dict[str, Part]) -> Linked:
    linked = linked_quantity(fitted, points, request.random)
    if request.component != "response" or not grid.averaged:
        return linked
    # The proportions are averaged, and not their links.
    each, cells = relinked(linked, Identity()), grid.size(grid.shown)
    weights = shares(grid, grid.averaged, request.weights)
    value = np.where(weights == 0, 0.0, weights * each.value.reshape(cells, -1)).sum(axis=1)
    value[np.where(weights == 0, True, each.value.reshape(cells, -1) == 1).all(axis=1)] = 1.0  # not 1 ± 1e-16
    gradient = (np.nan_to_num(weights)[:, None] @ each.gradient.reshape(cells, weights.shape[1], -1))[:, 0]
    return Linked(relinked(Linked(Linear(value, gradient), Identity()), linked.link), linked.link)
