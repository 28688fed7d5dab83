"""Contrasts among marginal means, with their tests and intervals adjusted within each by-group."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.engine.estimates import Linear
from outof.errors import OutofError, check_choice
from outof.estimands.contrast_weights import Scheme
from outof.estimands.means import MOST_PROFILES, Cells, relinked, unlinked
from outof.families.links import MEAN_LINKS, Identity, Link
from outof.inference.tests.multiplicity import ADJUSTMENTS, Tests, adjusted
from outof.inference.wald import Inferred, infer

EFFECTS: dict[str, Link] = {
    "odds_ratio": MEAN_LINKS["logit"],
    "ratio": MEAN_LINKS["log"],
    "difference": Identity(),
}


@dataclass(frozen=True)
class Contrasts:
    """A row for each by-group and, changing fastest, each contrast."""

    inferred: Inferred
    at_limit: BoolArray  # tested by likelihood ratio
    family_sizes: list[int]


def chosen_effect(cells: Cells, effect: str | None) -> str | None:
    """None stands for differences on the scale that the means are held on."""
    request, likelihood = cells.request, cells.fitted.likelihood
    allowed = list(EFFECTS)
    if request.trend:
        allowed = ["difference"]
    elif request.part == "disp" or (request.part == "cond" and not likelihood.family.bounded):
        allowed = ["ratio", "difference"] if cells.linked.link.name == "log" else ["difference"]
    if effect is not None:
        check_choice("effect", effect, allowed)
    elif cells.on_response_scale:
        effect = "ratio" if cells.linked.link.name == "log" else allowed[0]
    return None if request.trend else effect


def contrasts(cells: Cells, scheme: Scheme, effect: str | None, adjust: str, level: float) -> Contrasts:
    _check(cells, scheme, effect, adjust)
    fitted, link = cells.fitted, cells.linked.link if effect is None else EFFECTS[effect]
    part, weights = cells.part, scheme.weights
    predictor = fitted.estimates.linear(
        cells.request.part, _combined(weights, part.matrix), _combined(weights, part.offset)
    )
    is_exact = cells.is_exact and link == cells.linked.link
    if is_exact:
        linear, at_limit = predictor, np.isinf(predictor.value)
    else:
        linear = _contrasted(weights, relinked(cells.linked, link))
        at_limit = _touching(weights, np.isinf(cells.linked.linear.value)) & ~np.isnan(linear.value)
    wald = infer(fitted, replace(linear, exact=None), level)
    statistic = np.where(at_limit, np.nan, wald.statistic)
    # Two means are equal on every scale if they are on one, so a pair can be tested on the link's.
    testable = at_limit & np.isinf(predictor.value) & (is_exact | np.resize(scheme.are_pairs, len(at_limit)))
    profiled = np.flatnonzero(testable & (at_limit.sum() <= MOST_PROFILES))
    if len(profiled):
        statistic[profiled] = infer(fitted, _rows(predictor, profiled), level).statistic
    if cells.has_extra_zeros:  # if they can take up the whole difference, that test says nothing of the means
        statistic[at_limit & (np.abs(statistic) < 0.01)] = np.nan
    gradient = linear.gradient * ~at_limit[:, None]
    tests = Tests(weights, gradient, fitted.reference.covariance, statistic, wald.df)
    p_value, alpha, sizes = _by_family(adjust, tests, at_limit | ~np.isnan(statistic), 1 - level)
    lower, upper = _wald_limits(wald, alpha)
    if is_exact:
        for row in profiled:
            own = infer(fitted, _rows(predictor, [int(row)]), 1 - alpha[row], test=False)
            lower[row], upper[row] = own.lower[0], own.upper[0]
    elif at_limit.any():
        strictest = 1 - alpha[at_limit].min()
        lower[at_limit], upper[at_limit] = _recovered_limits(cells, weights, link, strictest)[:, at_limit]
    se = np.where(at_limit, np.nan, wald.se)
    inferred = Inferred(linear.value, se, statistic, wald.df, p_value, lower, upper)
    is_ratio = effect in ("odds_ratio", "ratio")
    return Contrasts(unlinked(inferred, EFFECTS["ratio"]) if is_ratio else inferred, at_limit, sizes)


def _check(cells: Cells, scheme: Scheme, effect: str | None, adjust: str) -> None:
    check_choice("adjust", adjust, ADJUSTMENTS)
    if adjust == "tukey" and not scheme.are_pairs.all():
        raise OutofError(
            'adjust="tukey" holds only for differences of two means. For other weights use "dunnett", which '
            'allows for their correlations, or "holm".'
        )
    if effect in ("odds_ratio", "ratio") and not scheme.are_balanced.all():
        raise OutofError(
            f"The weights of {scheme.labels('/')[scheme.are_balanced.argmin()]!r} do not sum to zero, so "
            'they give no ratio. Use effect="difference" to combine the means themselves, or type="link".'
        )
    rows = len(scheme.weights) * cells.grid.size(cells.grid.by)
    cells.grid.check_size(rows, "Choose fewer means to compare, with at=.")


def _combined(weights: FloatArray, values: FloatArray) -> FloatArray:
    """The weighted sums within each by-group. What cancels is exactly zero, and not rounding error."""
    missing = np.isnan(values.reshape(len(values), -1).sum(axis=1))
    grouped = np.nan_to_num(values).reshape(len(values) // weights.shape[1], weights.shape[1], -1)
    sums = weights @ grouped
    sums[np.abs(sums) < 1e-11 * (np.abs(weights) @ np.abs(grouped))] = 0
    sums = sums.reshape(len(grouped) * len(weights), *values.shape[1:])
    sums[_touching(weights, missing)] = np.nan
    return sums


def _touching(weights: FloatArray, cells: BoolArray) -> BoolArray:
    """The contrasts that give weight to any of some cells."""
    return np.asarray((cells.reshape(-1, weights.shape[1]) @ np.abs(weights).T > 0).ravel())


def _sums(weights: FloatArray, values: FloatArray) -> FloatArray:
    """As `_combined`, for values that may be infinite."""
    sums = _combined(weights, np.where(np.isinf(values), 0.0, values))
    added, taken = np.maximum(weights, 0), np.minimum(weights, 0)
    rises, falls = (
        _touching(added, values == side) | _touching(taken, values == -side) for side in (np.inf, -np.inf)
    )
    return np.asarray(sums + np.select([rises & falls, rises, falls], [np.nan, np.inf, -np.inf]))


def _contrasted(weights: FloatArray, means: Linear) -> Linear:
    return Linear(_sums(weights, means.value), _combined(weights, means.gradient))


def _rows(linear: Linear, rows: IntArray | list[int]) -> Linear:
    exact = None if linear.exact is None else linear.exact[rows]
    return Linear(linear.value[rows], linear.gradient[rows], exact, np.asarray(linear.shift)[rows])


def _by_family(
    adjust: str, tests: Tests, counted: BoolArray, alpha: float
) -> tuple[FloatArray, FloatArray, list[int]]:
    """Adjusted p-values, each interval's error rate, and the number of tests in each family."""
    p_value, alphas, sizes = np.full(len(counted), np.nan), np.full(len(counted), alpha), []
    for family in np.arange(len(counted)).reshape(-1, len(tests.weights)):
        rows = family[counted[family]]
        own = Tests(
            tests.weights[counted[family]],
            tests.gradient[rows],
            tests.covariance,
            tests.statistic[rows],
            tests.df[rows],
        )
        p_value[rows], alphas[rows] = adjusted(adjust, own, alpha)
        sizes.append(len(rows))
    return p_value, alphas, sizes


def _wald_limits(wald: Inferred, alpha: FloatArray) -> tuple[FloatArray, FloatArray]:
    margin = -special.stdtrit(np.minimum(wald.df, 1e15), alpha / 2) * wald.se
    finite = np.isfinite(wald.estimate)
    return np.where(finite, wald.estimate - margin, wald.lower), np.where(
        finite, wald.estimate + margin, wald.upper
    )


def _recovered_limits(cells: Cells, weights: FloatArray, link: Link, level: float) -> FloatArray:
    """Limits from those of the means, by Newcombe's square-and-add rule, which needs no standard errors."""
    means = unlinked(cells.inferred(level), cells.linked.link)
    estimate, lower, upper = link.forward(np.array([means.estimate, means.lower, means.upper]))
    added, taken, limits = np.maximum(weights, 0), np.minimum(weights, 0), []
    for side, ends in ((-1, (lower, upper)), (1, (upper, lower))):
        centre, squares = np.zeros((2, len(weights) * cells.grid.size(cells.grid.by)))
        for own, end in zip((added, taken), ends, strict=True):
            start = np.where(np.isinf(estimate), end, estimate)
            with np.errstate(invalid="ignore"):
                centre = centre + _sums(own, start)
                squares = squares + _sums(own**2, np.where(start == end, 0.0, (end - start) ** 2))
        limits.append(centre + side * np.sqrt(squares))
    return np.array(limits)
