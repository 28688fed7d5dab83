"""Evaluates a variable of a formula by walking its tree. Only the functions listed here can be called.

Each takes the scope and its node, then R's arguments in R's order, with _ for a dot in a name.
"""

import inspect
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np
from scipy import special

from outof.arrays import BoolArray, FloatArray
from outof.errors import OutofError, listed, suggestion
from outof.formula.evaluation.factor_functions import FACTOR_FUNCTIONS, as_numeric
from outof.formula.evaluation.scope import Operand, Scope, Setting, Value
from outof.formula.evaluation.transforms import TRANSFORMS
from outof.formula.factors import Factor, as_factor, label_of
from outof.formula.limits import MAX_COLUMNS
from outof.formula.parsing.tree import Node

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{"exp": np.exp, "expm1": np.expm1, "log2": np.log2, "log10": np.log10, "log1p": np.log1p},
    **{"sqrt": np.sqrt, "abs": np.abs, "sign": np.sign, "floor": np.floor, "ceiling": np.ceil},
    **{"sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan},
    **{"sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh, "asinh": np.arcsinh, "atanh": np.arctanh},
    **{"qlogis": special.logit, "plogis": special.expit, "qnorm": special.ndtri, "pnorm": special.ndtr},
    **{"logit": special.logit, "lgamma": special.gammaln, "trunc": np.trunc},
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{"*": np.multiply, "/": np.divide, "^": np.power, "%%": np.mod, "%/%": np.floor_divide},
    **{"&": np.logical_and, "&&": np.logical_and, "|": np.logical_or, "||": np.logical_or},
    **{"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal},
    **{"==": np.equal, "!=": np.not_equal, "+": np.positive, "-": np.negative, "!": np.logical_not},
}
_LOGICAL = ("&", "&&", "|", "||", "<", "<=", ">", ">=", "==", "!=", "!")
_FLOAT_DIGITS = 15


def evaluate(node: Node, scope: Scope) -> Operand:
    if node.kind == "name":
        return _operand(node, scope)
    with np.errstate(all="ignore"):  # whoever uses a value refuses one that is not finite, by row
        return _operand(node, scope)


def _operand(node: Node, scope: Scope) -> Operand:
    return Operand(node, _value(node, scope), scope)


def _value(node: Node, scope: Scope) -> Value:
    if node.kind == "name":
        return scope.columns.values[node.name]
    if node.kind == "constant":
        return node.value
    if node.kind == "sum":
        total = _operand(node.args[0], scope)
        for sign, arg in node.summands[1:]:
            added = _apply(np.add if sign == "+" else np.subtract, total, _operand(arg, scope))
            total = Operand(node, added, scope)
        return total.value
    if node.name in _ARITHMETIC:
        return _operation(node, *(_operand(arg, scope) for arg in node.args))
    return _call(node, scope)


def _apply(function: Callable[..., Any], *operands: Operand) -> Value:
    """A NumPy function of constants or of columns."""
    values = [operand.value for operand in operands]
    if all(isinstance(value, float | bool) for value in values):
        result: float | bool = function(*np.array(values, dtype=float)).item()
        return result
    if all(isinstance(value, float | tuple) for value in values):
        vectors = [operand.fixed_numbers() for operand in operands]
        if len({len(vector) for vector in vectors} - {1}) > 1:
            raise operands[-1].refusal(f"as many values as {operands[0].node.text}")
        return tuple(function(*vectors).tolist())
    return np.asarray(function(*(o.value if isinstance(o.value, float) else o.numbers() for o in operands)))


def _operation(node: Node, *operands: Operand) -> Value:
    if node.name in ("==", "!=") and any(operand.is_labels for operand in operands):
        same = _same_label(*operands)
        return same if node.name == "==" else ~same
    if node.name in _LOGICAL:
        for operand in operands:  # a comparison would hide an undefined value
            if isinstance(operand.value, np.ndarray):
                operand.scope.check_finite(operand.node, np.nan_to_num(operand.numbers(), nan=np.nan))
    return _apply(_ARITHMETIC[node.name], *operands)


def _same_label(left: Operand, right: Operand) -> BoolArray:
    for one, other in ((left, right), (right, left)):
        if isinstance(other.value, float | str):
            return _is_among(one, other)
    first = left.factor()
    return np.asarray(first.codes == right.factor().positions_in(first.labels))


def _is_among(x: Operand, table: Operand) -> BoolArray:
    wanted, factor = [label_of(value) for value in table.constants()], x.factor()
    if isinstance(x.value, np.ndarray) and not any(isinstance(value, str) for value in table.constants()):
        factor = as_factor(x.value)  # 0.5 is also the dose that a file spells 0.50
    if x.scope.learning and x.is_labels and wanted and not set(wanted) & set(factor.labels):
        raise OutofError(f"{x.node.text} is never {wanted[0]!r}. {suggestion(wanted[0], factor.labels)}")
    return factor.positions_in(wanted) >= 0


def _member(scope: Scope, node: Node, x: Operand, table: Operand) -> Value:
    return _is_among(x, table)


def _identity(scope: Scope, node: Node, x: Operand) -> Value:
    return x.value


def _elementwise(scope: Scope, node: Node, x: Operand) -> Value:
    return _apply(_ELEMENTWISE[node.name], x)


def _log(scope: Scope, node: Node, x: Operand, base: Setting = None) -> Value:
    return _apply(lambda x, base: np.log(x) / np.log(base), x, base) if base else _apply(np.log, x)


def _round(scope: Scope, node: Node, x: Operand, digits: Setting = None) -> Value:
    """To the nearer of the two candidates as floats, and to the even one on a tie, as R does."""
    unit = 10.0 ** (digits.whole(-_FLOAT_DIGITS, _FLOAT_DIGITS) if digits else 0)

    def nearer(values: FloatArray) -> FloatArray:
        below = np.floor(values * unit)
        low, high = below / unit, np.ceil(values * unit) / unit
        down, up = values - low, high - values
        return np.where((down < up) | ((down == up) & (below % 2 == 0)), low, high)

    return _apply(nearer, x)


def _extreme(scope: Scope, node: Node, x: Operand, *others: Operand) -> Value:
    choose = np.minimum if node.name == "pmin" else np.maximum
    return _apply(lambda *values: reduce(choose, values), x, *others)


def _ifelse(scope: Scope, node: Node, test: Operand, yes: Operand, no: Operand) -> Value:
    chosen = test.finite() != 0
    if yes.is_labels or no.is_labels:
        sides = yes.factor(), no.factor()
        labels = sorted({*sides[0].labels, *sides[1].labels})
        return Factor(np.where(chosen, *(side.positions_in(labels) for side in sides)), labels, "formula")
    values = np.where(chosen, yes.numbers(), no.numbers())
    return values != 0 if yes.is_logical and no.is_logical else values


def _vector(scope: Scope, node: Node, *values: Operand) -> Value:
    return tuple(constant for value in values for constant in value.constants())


def _range(scope: Scope, node: Node, start: Operand, stop: Operand) -> Value:
    first, last = start.number(), stop.number()
    if abs(last - first) > MAX_COLUMNS:
        raise OutofError(f"{node.text} has more than {MAX_COLUMNS:,} values. Use a comparison instead.")
    return tuple((first + np.sign(last - first) * np.arange(int(abs(last - first)) + 1)).tolist())


def _as_integer(scope: Scope, node: Node, x: Operand) -> Value:
    return _apply(np.trunc, Operand(node, as_numeric(scope, node, x), scope))


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "(": _identity,
    "I": _identity,
    "%in%": _member,
    "c": _vector,
    ":": _range,
    "log": _log,
    "round": _round,
    "pmin": _extreme,
    "pmax": _extreme,
    "ifelse": _ifelse,
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    **TRANSFORMS,
    **FACTOR_FUNCTIONS,
    "as.integer": _as_integer,
}
_signature = cache(inspect.signature)


def _call(node: Node, scope: Scope) -> Value:
    function = _FUNCTIONS.get(node.name)
    if function is None:
        hint = suggestion(
            node.name.rpartition(".")[2], sorted(name for name in _FUNCTIONS if name[0].isalpha())
        )
        raise OutofError(
            f"In {node.text}, {node.name} is not a function that a formula can use there. {hint} "
            "Compute anything else as a column of the data."
        )
    operands = [
        (tag.replace(".", "_"), _operand(arg, scope)) for tag, arg in zip(node.tags, node.args, strict=True)
    ]
    positional = [operand for tag, operand in operands if not tag]
    named = {tag: operand for tag, operand in operands if tag}
    plainly_right = len(positional) == 1 and not named and function in (_identity, _elementwise, _log)
    if not plainly_right:  # binding a signature is slow
        _check_arguments(node, function, positional, named)
    return function(scope, node, *positional, **named)


def _check_arguments(
    node: Node, function: Callable[..., Value], positional: list[Operand], named: dict[str, Operand]
) -> None:
    signature = _signature(function)
    try:
        signature.bind(None, node, *positional, **named)
    except TypeError as error:
        problem = str(error)
    else:
        if len(positional) + len(named) == len(node.args):
            return
        problem = "an argument is given twice"
    names = [name.replace("_", ".") for name in signature.parameters][2:]
    raise OutofError(f"In {node.text}: {problem}. {node.name}() takes {listed(names)}.")
