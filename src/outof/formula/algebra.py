"""All that is taken from formulaic: products of terms, and contrast matrices.

It is slow to import, so only a formula that needs one of these loads it. It never sees an expression.
"""

from functools import cache
from typing import Any

import numpy as np

from outof.arrays import FloatArray

Product = frozenset[str]  # a term, as the names of its variables


@cache
def _operators() -> Any:
    from formulaic.parser import DefaultOperatorResolver

    return DefaultOperatorResolver().operator_table


def combine(operator: str, left: list[Product], right: list[Product]) -> list[Product]:
    """The terms of `left * right`, `left / right` or `left : right`, neither side being empty."""
    from formulaic.parser.types import Factor, OrderedSet, Term

    sides = (OrderedSet(Term(map(Factor, term)) for term in side) for side in (left, right))
    terms = _operators()[operator][0].to_terms(*sides)
    return [frozenset(factor.expr for factor in term.factors) for term in terms]


def contrast_matrix(kind: str, size: int) -> FloatArray:
    """The (levels, levels - 1) coding of R's contr.sum, contr.helmert or contr.poly."""
    from formulaic.transforms import contrasts

    makers = {"sum": contrasts.SumContrasts, "helmert": contrasts.HelmertContrasts}
    maker = makers.get(kind, contrasts.PolyContrasts)
    return np.array(maker().get_coding_matrix(list(range(size))), dtype=float)
