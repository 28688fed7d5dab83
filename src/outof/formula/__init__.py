"""A formula and a table become a design, with the state to rebuild it on new data."""

from outof.data.frames import as_frame
from outof.formula.build import FORMULAS, build_design, design_matrix
from outof.formula.design import Design, Dropped
from outof.formula.parsing import Formula, parse_formula, update_formula
from outof.formula.parts import FixedTerm, Part
from outof.formula.recipe import Recipe, Variables

__all__ = [
    "FORMULAS",
    "Design",
    "Dropped",
    "FixedTerm",
    "Formula",
    "Part",
    "Recipe",
    "Variables",
    "as_frame",
    "build_design",
    "design_matrix",
    "parse_formula",
    "update_formula",
]
