"""The functions of a formula that make factors, code them, or turn them back into numbers."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from outof.arrays import FloatArray
from outof.errors import OutofError, listed, suggestion
from outof.formula.evaluation.scope import Operand, Scope, Setting, Value
from outof.formula.factors import CONTRASTS, Contrast, Factor, label_of, level_position
from outof.formula.limits import MAX_COLUMNS
from outof.formula.parsing.tree import Node

_SECONDS_A_DAY = 86_400
_CUT_MARGIN_DIVISOR = 1000  # R's cut() widens the outer intervals by a thousandth of the range
_CUT_DIGITS = range(3, 18)  # R's default for its labels, up to all that a float holds


def as_numeric(scope: Scope, node: Node, x: Operand) -> Value:
    """Text gives the numbers that it spells, a date its days since 1970, a factor its level's position."""
    source = x.value.source if isinstance(x.value, Factor) else None
    if node.text in scope.state or (scope.learning and source in ("categorical", "formula")):
        return _with_levels(scope, x, scope.remember(node, lambda: x.factor().labels)).codes + 1.0
    if isinstance(x.value, Factor) and source == "date":
        seconds = np.array([pd.Timestamp(moment).timestamp() for moment in x.value.levels])
        return np.asarray(seconds[x.value.codes] / _SECONDS_A_DAY)
    return x.numbers()


def _with_levels(scope: Scope, x: Operand, labels: list[str]) -> Factor:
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
    result = replace(x.factor(), source="formula")
    if levels or labels:
        known = scope.remember(
            node, lambda: _distinct_labels(levels) if levels else result.without_unused().labels
        )
        result = _with_levels(scope, x, known)
    if labels:
        result = replace(result, levels=_distinct_labels(labels, len(result.levels)))
    if node.name.endswith("ordered") or (ordered and ordered.flag()):
        result = replace(result, contrast=Contrast("poly"))
    return result


def _level(setting: Operand) -> float | str:
    return setting.value if isinstance(setting.value, str) else setting.number()


def relevel(scope: Scope, node: Node, x: Operand, ref: Operand) -> Value:
    result = replace(x.factor(), source="formula")
    if not scope.learning:  # new rows are matched to the fitted levels by label
        return result
    labels = list(result.without_unused().labels)
    labels.insert(0, labels.pop(level_position(x.node.text, labels, _level(ref))))
    return _with_levels(scope, x, labels)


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
    return Contrast(kind, _level(base) if base else None)


def with_contrast(
    scope: Scope, node: Node, x: Operand, contr: Setting = None, *, base: Setting = None
) -> Value:
    result = replace(x.factor(), source="formula")
    if contr is None:
        return replace(result, contrast=_contrast(node, "treatment", base)) if base else result
    if isinstance(contr.value, Contrast):
        return replace(result, contrast=_contrast(node, contr.value.kind, base) if base else contr.value)
    if not isinstance(contr.value, str):
        raise contr.refusal(f"a contrast: {listed(CONTRASTS)}")
    return replace(result, contrast=_contrast(node, contr.value, base))


def interaction(scope: Scope, node: Node, x: Operand, *others: Operand, drop: Setting = None) -> Value:
    """The combinations that occur, the first factor changing fastest."""
    result = x.factor()
    for other in (operand.factor() for operand in others):
        cells, codes = np.unique(other.codes * len(result.levels) + result.codes, return_inverse=True)
        pairs = zip(*np.divmod(cells, max(len(result.levels), 1)), strict=True)
        result = Factor(
            codes, [f"{result.labels[first]}.{other.labels[last]}" for last, first in pairs], "formula"
        )
    if len(set(result.labels)) < len(result.labels):
        raise OutofError(
            f"Two combinations in {node.text} have the same label. Join the columns with : instead."
        )
    return result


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
        edges[[0, -1]] += np.array([-1, 1]) * np.ptp(values) / _CUT_MARGIN_DIVISOR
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
    if labels:
        return Factor(codes, _distinct_labels(labels, len(edges) - 1), "formula")
    return Factor(codes, _interval_labels(edges, closed_right, closed_both), "formula")


def _interval_labels(edges: FloatArray, closed_right: bool, closed_both: bool) -> list[str]:
    digits = next(d for d in _CUT_DIGITS if len({f"{edge:.{d}g}" for edge in edges}) == len(edges))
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
FACTOR_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{"cut": cut, "as.numeric": as_numeric},
    **dict.fromkeys((f"contr.{kind}" for kind in CONTRASTS), contrast),
    **FACTOR_MAKERS,
}
