"""A formula and a table become a design, with the state to rebuild it on new data."""

from outof.data.frames import as_frame
from outof.formula.build import FORMULAS, build_design, design_matrix
from outof.formula.design import Design, Dropped, Part, RandomTerm, Term
from outof.formula.parsing import Formula, parse_formula, update_formula
from outof.formula.recipe import Recipe, Variables

__all__ = [
    "FORMULAS",
    "Design",
    "Dropped",
    "Formula",
    "Part",
    "RandomTerm",
    "Recipe",
    "Term",
    "Variables",
    "as_frame",
    "build_design",
    "design_matrix",
    "parse_formula",
    "update_formula",
]
