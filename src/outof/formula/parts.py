"""One linear predictor on some rows."""

from dataclasses import dataclass, replace

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.terms import RandomDesign


@dataclass(frozen=True)
class FixedTerm:
    """One fixed term. It contains another if its factors include the other's."""

    label: str  # as a formula has it: "a:log(x)"
    columns: tuple[int, ...]  # positions in the part's matrix
    factors: frozenset[str]  # its variables, numeric ones too


@dataclass(frozen=True)
class Part:
    """One linear predictor on some rows."""

    matrix: FloatArray  # (rows, columns), aliased columns included
    names: tuple[str, ...]
    offset: FloatArray
    random: tuple[RandomDesign, ...] = ()
    terms: tuple[FixedTerm, ...] = ()  # in column order; the intercept is not among them
    curves: tuple[
        RandomDesign, ...
    ] = ()  # terms that belong to the mean: the smooths, and any series followed

    def containing(self, term: FixedTerm) -> list[FixedTerm]:
        """The terms of higher order that hold this one."""
        return [other for other in self.terms if term.factors < other.factors]

    def take(self, rows: IntArray | BoolArray | slice) -> "Part":
        random, curves = (tuple(term.take(rows) for term in terms) for terms in (self.random, self.curves))
        return replace(self, matrix=self.matrix[rows], offset=self.offset[rows], random=random, curves=curves)
