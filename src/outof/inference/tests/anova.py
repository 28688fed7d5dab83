"""Type II and III tests of a model's terms (Fox and Weisberg, 2019), by the method of its coefficients.

A hypothesis is a subspace of the design, so no coding of it matters.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from outof.arrays import FloatArray
from outof.engine.estimates import Linear
from outof.errors import check_choice
from outof.inference.coefficients import default_method
from outof.inference.fitted import Fitted
from outof.inference.intervals.profile import LikelihoodSurface, likelihood_ratio
from outof.inference.wald import Joint, from_ratio, holds_spread, joint_test, moves_limit, ratio_test

_REPEATED = 1e-11  # a singular value that is zero but for rounding


def anova_table(fitted: Fitted, kind: object, component: str) -> pd.DataFrame:
    check_choice("type", kind, (2, 3))
    part = fitted.part(component)
    part = part if kind == 2 else fitted.design.sum_coded(component)
    space, tests = ColumnSpace(fitted, component), []
    columns, by_ratio = space.coordinates(part.matrix.T), default_method(fitted, component) == "profile"
    for term in part.terms:
        higher = [column for other in part.containing(term) if kind == 2 for column in other.columns]
        above = space.beyond(np.delete(columns, higher, axis=1))
        tested = space.beyond(np.delete(columns, [*higher, *term.columns], axis=1))
        tests.append(_test_between(space, tested, above, by_ratio))
    return term_table(tests, [term.label for term in part.terms])


def anova_method(fitted: Fitted) -> str:
    """The name of the tests of the mean's terms."""
    return "Wald" if default_method(fitted, "cond") == "wald" else "penalised likelihood-ratio"


def term_table(tests: list[Joint], labels: list[str]) -> pd.DataFrame:
    return pd.DataFrame(tests, pd.Index(labels, name="term"), list(Joint._fields))


class ColumnSpace:
    """What one predictor's coefficients span, in the engine's orthogonal basis."""

    def __init__(self, fitted: Fitted, component: str) -> None:
        self.fitted, self._component = fitted, component
        self.basis = fitted.estimates.whole.predictors[fitted.estimates.position(component)].columns
        self._written = self.coordinates(fitted.part(component).matrix.T)

    def coordinates(self, columns: FloatArray) -> FloatArray:
        """Of (columns, rows), as (rank, columns)."""
        return np.asarray(self.basis @ columns.T / self.basis.shape[1])

    def beyond(self, coordinates: FloatArray) -> FloatArray:
        """Orthonormal functions that are all zero just where these columns are enough."""
        lengths = np.linalg.norm(coordinates, axis=0)
        axes, sizes, _ = np.linalg.svd(coordinates / np.where(lengths > 0, lengths, 1))
        return np.asarray(axes[:, (sizes > _REPEATED).sum() :].T)

    def linear(self, functions: FloatArray) -> Linear:
        """The estimates of functions that are given in this basis."""
        return self.fitted.estimates.linear(self._component, functions @ self._written)


def _test_between(space: ColumnSpace, tested: FloatArray, above: FloatArray, by_ratio: bool) -> Joint:
    """Of what `tested` adds to `above`, as if the latter were known to be zero."""
    fitted, count = space.fitted, len(tested) - len(above)
    if not (len(above) and count):
        return (ratio_test if by_ratio else joint_test)(fitted, space.linear(tested[:count]))
    added = np.linalg.svd(tested - tested @ above.T @ above, full_matrices=False)[2][:count]
    term, others = space.linear(added), space.linear(above)
    crossed = others.gradient @ fitted.reference.covariance
    regression = np.linalg.lstsq(
        np.nan_to_num(crossed @ others.gradient.T), np.nan_to_num(crossed @ term.gradient.T)
    )[0].T
    linear = space.linear(added - regression @ above)
    wider = space.linear(tested)
    assert wider.exact is not None
    assert others.exact is not None
    if not (by_ratio or moves_limit(fitted, wider.exact).any()):
        return joint_test(fitted, replace(linear, exact=None))
    held = holds_spread(fitted, wider)
    surface = LikelihoodSurface.of(fitted.estimates, held)
    without, within = (
        likelihood_ratio(surface, zero, np.zeros(len(zero)))[0] for zero in (wider.exact, others.exact)
    )
    return from_ratio(fitted, max(without - within, 0.0), count, linear.gradient, held)
