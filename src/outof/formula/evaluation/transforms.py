"""The numeric functions of a formula that learn from the fitted rows: scales, bases and summaries."""

from collections.abc import Callable

import numpy as np

from outof.arrays import FloatArray
from outof.errors import OutofError
from outof.formula.bases import Polynomials, Splines, quantiles, root_mean_square
from outof.formula.evaluation.scope import Operand, Scope, Setting, Value
from outof.formula.limits import MAX_COLUMNS, MAX_DEGREE, check_size
from outof.formula.parsing.tree import Node

_ROUNDING = 1e-14  # a spread this small beside the mean is rounding error
_CUBIC = 3


def scale(scope: Scope, node: Node, x: Operand, center: Setting = None, scale: Setting = None) -> Value:
    values = x.finite()

    def chosen(setting: Setting, learn: Callable[[], float], neutral: float) -> float:
        if setting is None or setting.value is True:
            return learn()
        return neutral if setting.value is False else setting.number()

    def learn() -> tuple[float, float]:
        frequencies = scope.frequencies
        shift = chosen(center, lambda: float(frequencies @ values / frequencies.sum()), 0.0)
        divisor = chosen(scale, lambda: root_mean_square(values - shift, frequencies), 1.0)
        if scale is None and not divisor > _ROUNDING * abs(shift):
            raise OutofError(f"{x.node.text} is the same in every row, so it cannot be scaled. Remove it.")
        return shift, divisor

    shift, divisor = scope.remember(node, learn)
    return (values - shift) / divisor


def poly(scope: Scope, node: Node, x: Operand, degree: Setting = None, *, raw: Setting = None) -> Value:
    values, order = x.finite(), degree.whole(1, MAX_DEGREE) if degree else 1
    check_size(len(values), order, lambda: f"Lower the degree of {node.text}.")
    if raw and raw.flag():
        return values[:, None] ** np.arange(1, order + 1)

    def learn() -> Polynomials:
        if (distinct := len(np.unique(values[scope.frequencies > 0]))) <= order:
            raise OutofError(
                f"{node.text} needs more than {order} distinct values of {x.node.text}, which has "
                f"{distinct}. Lower the degree."
            )
        return Polynomials.learn(values, scope.frequencies, order)

    return scope.remember(node, learn)(values)


def bs(
    scope: Scope,
    node: Node,
    x: Operand,
    df: Setting = None,
    knots: Setting = None,
    degree: Setting = None,
    intercept: Setting = None,
    Boundary_knots: Setting = None,
) -> Value:
    values, natural = x.finite(), node.name == "ns"
    order = degree.whole(1, MAX_DEGREE) if degree else _CUBIC
    with_intercept = bool(intercept and intercept.flag())
    least = (1 if natural else order) + with_intercept  # the columns with no inner knot

    def learn() -> Splines:
        seen = values[scope.frequencies > 0]
        ends = np.sort(Boundary_knots.fixed_numbers()) if Boundary_knots else (seen.min(), seen.max())
        inside = (values >= ends[0]) & (values <= ends[-1]) if len(ends) == 2 else np.array(False)
        if not (inside.any() and -np.inf < ends[0] < ends[1] < np.inf):
            raise OutofError(
                f"{node.text} needs a range: two different boundary knots with values between them."
            )
        if knots:
            inner = knots.fixed_numbers()
        else:
            count = df.whole(least, MAX_COLUMNS) - least if df else 0
            inner = quantiles(values[inside], scope.frequencies[inside], np.linspace(0, 1, count + 2)[1:-1])
            inner = _off_the_boundary(inner, ends[0], ends[1])
        if ((inner <= ends[0]) | (inner >= ends[1])).any():
            raise OutofError(
                f"The knots of {node.text} must lie strictly between {ends[0]:g} and {ends[1]:g}. "
                "Move them, or lower df."
            )
        return Splines(inner, (float(ends[0]), float(ends[1])), order, with_intercept, natural)

    splines = scope.remember(node, learn)
    check_size(len(values), len(splines.inner) + least, lambda: f"Give {node.text} fewer knots.")
    return splines(values)


def _off_the_boundary(inner: FloatArray, low: float, high: float) -> FloatArray:
    """Move quantiles that ties put on an end an eighth of the way to the next knot, as R does."""
    for end, other, nearest in ((low, high, np.min), (high, low, np.max)):
        if (tied := inner == end).any():
            neighbour = nearest(inner[~tied], initial=other)
            inner = np.where(tied, end + (neighbour - end) / 8, inner)
    return inner


def ns(
    scope: Scope,
    node: Node,
    x: Operand,
    df: Setting = None,
    knots: Setting = None,
    intercept: Setting = None,
    Boundary_knots: Setting = None,
) -> Value:
    return bs(scope, node, x, df, knots, None, intercept, Boundary_knots)


_SUMMARIES: dict[str, Callable[[FloatArray, FloatArray], float]] = {
    "mean": lambda x, counts: float(counts @ x / counts.sum()),
    "sum": lambda x, counts: float(counts @ x),
    "sd": lambda x, counts: root_mean_square(x - counts @ x / counts.sum(), counts),
    "median": lambda x, counts: quantiles(x, counts, np.array([0.5]))[0],
    "min": lambda x, counts: x[counts > 0].min(),
    "max": lambda x, counts: x[counts > 0].max(),
}


def summary(scope: Scope, node: Node, x: Operand, *, na_rm: Setting = None) -> Value:
    """A column's mean or the like, which keeps its fitted value on new data."""
    return scope.remember(node, lambda: float(_SUMMARIES[node.name](x.finite(), scope.frequencies)))


def quantile(scope: Scope, node: Node, x: Operand, probs: Operand, *, na_rm: Setting = None) -> Value:
    probabilities = probs.fixed_numbers()
    if ((probabilities < 0) | (probabilities > 1)).any():
        raise probs.refusal("probabilities")
    found = scope.remember(node, lambda: quantiles(x.finite(), scope.frequencies, probabilities).tolist())
    return float(found[0]) if len(found) == 1 else tuple(found)


TRANSFORMS: dict[str, Callable[..., Value]] = {
    **{"scale": scale, "poly": poly, "bs": bs, "ns": ns, "quantile": quantile},
    **dict.fromkeys(_SUMMARIES, summary),
}
