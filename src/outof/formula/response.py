"""The left side of a formula, with `trials` and `weights`, to checked counts."""

from dataclasses import dataclass

import numpy as np

from outof.arrays import BoolArray, FloatArray
from outof.errors import OutofError
from outof.formula.columns import spread
from outof.formula.evaluation import Scope, evaluate
from outof.formula.factors import label_of
from outof.formula.parsing.tree import Node, call, constant, signed_sum

_NEARLY_WHOLE = 1e-7  # R's tolerance for a count, as in dbinom
_FLOAT_ERROR = 1e-15  # relative; it matters for counts in the billions
_DECIMALS = range(2, 7)  # that proportions may have been rounded to. Fewer than two is chance, as in 0.5
_SAME_PROPORTION = 1e-12  # well above a float's error, and far below the last decimal
_EXACT_PRODUCT = 1e-6  # p·n this near a count is that count, whatever the rounding
_HALF_A_COUNT = 0.501  # with rounding any coarser, two counts would give one proportion


@dataclass(frozen=True)
class Response:
    successes: Node
    total: Node | None
    failures: Node | None = None  # where the formula itself says that the successes are counts

    @classmethod
    def of(cls, left: Node, trials: Node | None) -> "Response":
        if trials and left.calls("/") and left.args[1].bare() == trials:
            return cls(left.args[0].bare(), trials, signed_sum((trials, left.args[0]), ("+", "-")))
        if not left.calls("cbind"):
            return cls(left, trials)
        if len(left.args) != 2:
            raise OutofError(f"{left.text} needs two columns: cbind(successes, failures).")
        if trials is not None:
            raise OutofError(f"{left.text} already gives the trials. Remove trials=, or the cbind.")
        successes, failures = (arg.bare() for arg in left.args)
        return cls(successes, _total(successes, failures), failures)


def _summands(node: Node, sign: str = "+") -> list[tuple[str, Node]]:
    node = node.bare()
    if node.kind != "sum":
        return [(sign, node)]
    return [pair for inner, arg in node.summands for pair in _summands(arg, "+" if inner == sign else "-")]


def _total(successes: Node, failures: Node) -> Node:
    """Their sum with what cancels taken out, so that cbind(y, n - y) needs only n on new data."""
    kept = _summands(failures)
    for position, (sign, node) in enumerate(_summands(successes)):
        opposite = ("-" if sign == "+" else "+", node)
        if opposite in kept:
            kept.remove(opposite)
        else:
            kept.insert(position, (sign, node))
    if not kept or kept[0][0] == "-":
        kept.insert(0, ("+", constant(0.0)))
    signs, nodes = zip(*kept, strict=True)
    return signed_sum(nodes, signs)


def numbers_where_present(node: Node, scope: Scope) -> FloatArray:
    """An expression's finite values, with NaN in the rows where one of its columns is missing."""
    present = ~scope.columns.missing(node.columns)
    within = Scope(scope.columns.take(present, node.columns), scope.state, scope.learning)
    return spread(evaluate(node, within).finite(), present)


def _fractional(values: FloatArray, rounded: FloatArray) -> BoolArray:
    """Further from a whole number than arithmetic such as p * n would leave it."""
    return np.asarray(np.abs(values - rounded) > _NEARLY_WHOLE + _FLOAT_ERROR * np.abs(rounded))


def _has(scope: Scope, rows: BoolArray, *cells: tuple[Node, FloatArray]) -> str:
    """The opening of a refusal: "row 18 has y = 31 out of n = 25"."""
    row = rows.argmax()
    shown = (
        node.text if node.kind == "constant" else f"{node.text.strip('`')} = {label_of(values[row])}"
        for node, values in cells
    )
    others = f" (and {rows.sum() - 1:,} more)" if rows.sum() > 1 else ""
    return f"row {scope.columns.label(row)}{others} has {' out of '.join(shown)}"


def _check_not_negative(node: Node, values: FloatArray, negative: BoolArray, scope: Scope, what: str) -> None:
    if negative.any():
        raise OutofError(
            f"{_has(scope, negative, (node, values))}. {what} cannot be negative. "
            "Correct it, or leave the cell empty if the value is missing."
        )


def _whole(node: Node, values: FloatArray, scope: Scope, what: str, remedy: str) -> FloatArray:
    rounded = np.rint(values)
    _check_not_negative(node, values, rounded < 0, scope, what)
    if (rounded != values).any() and (fractional := _fractional(values, rounded)).any():
        raise OutofError(f"{_has(scope, fractional, (node, values))}. {what} must be whole numbers. {remedy}")
    return rounded + 0.0  # no negative zero


def whole_trials(node: Node, scope: Scope) -> FloatArray:
    return _whole(node, numbers_where_present(node, scope), scope, "Trials", "Correct the value.")


def read_weights(node: Node, scope: Scope) -> FloatArray:
    remedy = (
        "They say how often each row occurred; give survey weights as sampling_weights=, or as "
        "--sampling-weights on the command line."
    )
    return _whole(node, numbers_where_present(node, scope), scope, "Weights", remedy)


def read_sampling_weights(node: Node, scope: Scope) -> FloatArray:
    weights = numbers_where_present(node, scope)
    _check_not_negative(node, weights, weights < 0, scope, "Sampling weights")
    return weights


def read_counts(response: Response, scope: Scope, bounded: bool) -> tuple[FloatArray, FloatArray]:
    """Successes and trials, NaN where missing."""
    node, total = response.successes, response.total
    values = _successes(response, scope)
    if total is None:
        if not bounded:
            return _whole(node, values, scope, "Counts", "Correct the value."), np.full(len(values), np.nan)
        if (other := (values != 0) & (values != 1) & ~np.isnan(values)).any():
            raise OutofError(
                f"{_has(scope, other, (node, values))}, and nothing says out of how many. Name the column of "
                'totals with trials="n" (not weights=), or write the response as cbind(y, n - y).'
            )
        return values, np.ones(len(values))
    if response.failures is None and _are_proportions(node, values):
        trials = whole_trials(total, scope)
        return _from_proportions(node, values, total, trials, scope), trials
    remedy = 'Correct it. Proportions, from 0 to 1, are written p ~ x with trials="n".'
    successes = _whole(node, values, scope, "Counts", remedy)
    if response.failures and set(node.columns) & set(total.columns):
        _whole(response.failures, numbers_where_present(response.failures, scope), scope, "Counts", remedy)
    trials = whole_trials(total, scope)
    if (above := successes > trials if bounded else (successes > 0) & (trials == 0)).any():
        raise OutofError(
            f"{_has(scope, above, (node, successes), (total, trials))}. Successes cannot exceed trials.\n"
            f"If {total.text} counts the failures, write {call('cbind', node, total).text}."
        )
    return successes, trials


def _successes(response: Response, scope: Scope) -> FloatArray:
    node = response.successes
    try:
        return numbers_where_present(node, scope)
    except OutofError as error:
        labels: list[str] = getattr(scope.columns.values.get(node.name), "labels", [])
        if node.kind != "name" or len(labels) != 2 or response.total is not None:
            raise
        raise OutofError(
            f'{node.text} holds labels. Say which is the success, as in {node.text} == "{labels[-1]}" ~ ...'
        ) from error


def _are_proportions(node: Node, values: FloatArray) -> bool:
    if ((values < 0) | (values > 1)).any():
        return False
    return node.calls("/") or bool(_fractional(values, np.rint(values)).any())


def _from_proportions(
    node: Node, proportions: FloatArray, total: Node, trials: FloatArray, scope: Scope
) -> FloatArray:
    """The counts behind proportions, which may be rounded so long as only one count rounds to each."""
    counts = np.rint(proportions * trials)
    gap = np.abs(proportions * trials - counts)
    known = proportions[~np.isnan(proportions)]
    enough = (d for d in _DECIMALS if (np.abs(np.round(known, d) - known) < _SAME_PROPORTION).all())
    rounding = (0.5 * 10.0 ** -next(enough, _DECIMALS.stop) + _SAME_PROPORTION) * trials
    if (unclear := (gap > _EXACT_PRODUCT) & ((gap > rounding) | (rounding > _HALF_A_COUNT))).any():
        product = (proportions * trials)[unclear.argmax()]
        raise OutofError(
            f"{_has(scope, unclear, (node, proportions), (total, trials))}, which makes {product:.6g} "
            "successes, not a whole number. Give the counts themselves, or proportions with more digits."
        )
    return counts


def check_most(node: Node, values: FloatArray, most: float, scope: Scope) -> None:
    if (above := values > most).any():
        raise OutofError(
            f"{_has(scope, above, (node, values))}, and the limit for this family is {most:,.0f}. "
            "Check the value, or choose another family."
        )
