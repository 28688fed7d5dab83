"""A formula's text to its terms. Nothing here sees the data."""

from outof.formula.parsing.algebra import TermList, label
from outof.formula.parsing.formula import Formula, parse_formula, update_formula
from outof.formula.parsing.random_terms import RandomSpec
from outof.formula.parsing.syntax import parse
from outof.formula.parsing.tree import COMPARISONS, Node, call, column, columns_of, constant, signed_sum

__all__ = [
    "COMPARISONS",
    "Formula",
    "Node",
    "RandomSpec",
    "TermList",
    "call",
    "column",
    "columns_of",
    "constant",
    "label",
    "parse",
    "parse_formula",
    "signed_sum",
    "update_formula",
]
