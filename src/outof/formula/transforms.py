"""The functions of a formula that learn from the data, or that make factors.

Each takes the scope and its own node, then R's arguments in R's order, with _ for a dot in a name.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from outof.arrays import FloatArray
from outof.errors import OutofError, listed, suggestion
from outof.formula.bases import Polynomials, Splines, quantiles, root_mean_square
from outof.formula.factors import CONTRASTS, Contrast, Factor, label_of, level_position
from outof.formula.limits import MAX_COLUMNS, check_size
from outof.formula.scope import Operand, Scope, Value
from outof.formula.syntax import Node

MAX_DEGREE = 25
Setting = Operand | None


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
        if scale is None and not divisor > 1e-14 * abs(shift):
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
        if (distinct := len(np.unique(values))) <= order:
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
    order = degree.whole(1, MAX_DEGREE) if degree else 3
    with_intercept = bool(intercept and intercept.flag())
    least = (1 if natural else order) + with_intercept  # the columns with no inner knot

    def learn() -> Splines:
        ends = np.sort(Boundary_knots.fixed_numbers()) if Boundary_knots else (values.min(), values.max())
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
    "min": lambda x, counts: x.min(),
    "max": lambda x, counts: x.max(),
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


def as_numeric(scope: Scope, node: Node, x: Operand) -> Value:
    """Text gives the numbers that it spells, a date its days since 1970, a factor its level's position."""
    source = x.value.source if isinstance(x.value, Factor) else None
    if node.text in scope.state or (scope.learning and source in ("categorical", "formula")):
        return _among(scope, x, scope.remember(node, lambda: x.factor().labels)).codes + 1.0
    if isinstance(x.value, Factor) and source == "date":
        seconds = np.array([pd.Timestamp(moment).timestamp() for moment in x.value.levels])
        return np.asarray(seconds[x.value.codes] / 86_400)
    return x.numbers()


def _among(scope: Scope, x: Operand, labels: list[str]) -> Factor:
    values = x.factor()
    codes = values.positions_in(labels)
    if (codes < 0).any():
        row = codes.argmin()
        raise OutofError(
            f"row {scope.columns.label(row)} has {x.node.text} = {values.label(row)!r}, which is "
            f"not among its levels: {listed(labels)}. Add it to them, or remove the row."
        )
    return Factor(codes, labels, "formula")


def _distinct_labels(setting: Operand, count: int | None = None) -> list[str]:
    labels = [label_of(value) for value in setting.constants()]
    if len(set(labels)) != len(labels) or count not in (None, len(labels)):
        raise setting.refusal(f"{count or 'some'} labels, all different")
    return labels


def factor(
    scope: Scope,
    node: Node,
    x: Operand,
    levels: Setting = None,
    labels: Setting = None,
    *,
    ordered: Setting = None,
) -> Factor:
    made = replace(x.factor(), source="formula")
    if levels or labels:
        known = scope.remember(
            node, lambda: _distinct_labels(levels) if levels else made.without_unused().labels
        )
        made = _among(scope, x, known)
    if labels:
        made = replace(made, levels=_distinct_labels(labels, len(made.levels)))
    if node.name.endswith("ordered") or (ordered and ordered.flag()):
        made = replace(made, contrast=Contrast("poly"))
    return made


def _level(setting: Operand) -> int | str:
    return setting.value if isinstance(setting.value, str) else setting.whole(1, 10**9)


def relevel(scope: Scope, node: Node, x: Operand, ref: Operand) -> Value:
    made = replace(x.factor(), source="formula")
    if not scope.learning:  # new rows are matched to the fitted levels by label
        return made
    labels = list(made.without_unused().labels)
    labels.insert(0, labels.pop(level_position(x.node.text, labels, _level(ref))))
    return _among(scope, x, labels)


def contrast(scope: Scope, node: Node, n: Setting = None, base: Setting = None) -> Contrast:
    """`contr.sum(3)` and the like, whose number of levels is not needed."""
    if n and isinstance(n.value, str):
        base = n
    return _contrast(node, node.name, base)


def _contrast(node: Node, name: str, base: Setting) -> Contrast:
    kind = name.removeprefix("contr.")
    if kind not in CONTRASTS:
        raise OutofError(f"In {node.text}, the contrast {name!r} is not known. {suggestion(kind, CONTRASTS)}")
    if base and kind != "treatment":
        raise OutofError(f"In {node.text}, only treatment contrasts have a base. Remove it.")
    return Contrast(kind, _level(base) if base else 1)


def with_contrast(
    scope: Scope, node: Node, x: Operand, contr: Setting = None, *, base: Setting = None
) -> Value:
    made = replace(x.factor(), source="formula")
    if contr is None:
        return replace(made, contrast=_contrast(node, "treatment", base)) if base else made
    if isinstance(contr.value, Contrast):
        return replace(made, contrast=_contrast(node, contr.value.kind, base) if base else contr.value)
    if not isinstance(contr.value, str):
        raise contr.refusal(f"a contrast: {listed(CONTRASTS)}")
    return replace(made, contrast=_contrast(node, contr.value, base))


def interaction(scope: Scope, node: Node, x: Operand, *others: Operand, drop: Setting = None) -> Value:
    """The combinations that occur, the first factor changing fastest."""
    made = x.factor()
    for other in (operand.factor() for operand in others):
        cells, codes = np.unique(other.codes * len(made.levels) + made.codes, return_inverse=True)
        pairs = zip(*np.divmod(cells, max(len(made.levels), 1)), strict=True)
        made = Factor(
            codes, [f"{made.labels[first]}.{other.labels[last]}" for last, first in pairs], "formula"
        )
    if len(set(made.labels)) < len(made.labels):
        raise OutofError(
            f"Two combinations in {node.text} have the same label. Join the columns with : instead."
        )
    return made


def cut(
    scope: Scope,
    node: Node,
    x: Operand,
    breaks: Operand,
    labels: Setting = None,
    include_lowest: Setting = None,
    right: Setting = None,
) -> Value:
    values, closed_right = x.finite(), right.flag() if right else True

    def learn() -> FloatArray:
        if isinstance(breaks.value, tuple):
            return np.sort(breaks.fixed_numbers())
        edges = np.linspace(values.min(), values.max(), breaks.whole(2, MAX_COLUMNS) + 1)
        edges[[0, -1]] += np.array([-1, 1]) * np.ptp(values) / 1000
        return edges

    edges = scope.remember(node, learn)
    if len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise OutofError(f"The breaks of {node.text} must be two or more different numbers.")
    codes = np.searchsorted(edges, values, side="left" if closed_right else "right") - 1
    closed_both = bool(include_lowest and include_lowest.flag())
    if closed_both:
        codes[values == edges[0]], codes[values == edges[-1]] = 0, len(edges) - 2
    if (outside := (codes < 0) | (codes > len(edges) - 2)).any():
        raise OutofError(
            f"{scope.place(outside.argmax(), node)} lies outside the breaks of {node.text}. "
            "Widen them, or add include.lowest = TRUE."
        )
    names = (
        _distinct_labels(labels, len(edges) - 1) if labels else _intervals(edges, closed_right, closed_both)
    )
    return Factor(codes, names, "formula")


def _intervals(edges: FloatArray, closed_right: bool, closed_both: bool) -> list[str]:
    digits = next(d for d in range(3, 18) if len({f"{edge:.{d}g}" for edge in edges}) == len(edges))
    ends = [f"{edge:.{digits}g}".replace("inf", "Inf") for edge in edges]
    names = [f"({low},{high}]" if closed_right else f"[{low},{high})" for low, high in pairwise(ends)]
    if closed_both:
        end = 0 if closed_right else -1
        names[end] = f"[{names[end][1:-1]}]"
    return names


FACTOR_MAKERS: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(("factor", "as.factor", "ordered", "as.ordered", "as.character"), factor),
    **{"C": with_contrast, "relevel": relevel, "interaction": interaction},
}
TRANSFORMS: dict[str, Callable[..., Value]] = {
    **{"scale": scale, "poly": poly, "bs": bs, "ns": ns, "cut": cut},
    **{"quantile": quantile, "as.numeric": as_numeric},
    **dict.fromkeys(_SUMMARIES, summary),
    **dict.fromkeys((f"contr.{kind}" for kind in CONTRASTS), contrast),
    **FACTOR_MAKERS,
}
