"""The values of a formula's variables, such as log(x) or factor(dose), on the rows of a table."""

from outof.formula.evaluation.expressions import evaluate
from outof.formula.evaluation.factor_functions import FACTOR_MAKERS
from outof.formula.evaluation.scope import Operand, Scope

__all__ = ["FACTOR_MAKERS", "Operand", "Scope", "evaluate"]
