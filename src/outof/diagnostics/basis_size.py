"""Whether a smooth's k is too small: a test of the shapes that only a larger basis has."""

from dataclasses import replace
from math import ceil

import numpy as np

from outof.arrays import FloatArray
from outof.diagnostics.moments import Evidence
from outof.diagnostics.spread import variance_ratio
from outof.diagnostics.verdict import LEVEL, Verdict, smallest
from outof.estimands.curves import Curve, curves_of
from outof.formula.smooths.basis import SmoothBasis
from outof.inference.tests.smooths import VarianceTest

_GROWTH = 4  # of the basis: a wave too short for twice the functions leaves a smooth looking straight
_MOST_ADDED = 150  # functions, which bounds the time
_NO_NEW_SHAPE = 1e-12  # the share of the larger basis's squares that rounding leaves


def basis_size(evidence: Evidence) -> Verdict:
    """The smooth that asks for more functions most, allowing for how many were tried."""
    fitted, linear = evidence.fitted, evidence.linear
    curves, inflation = curves_of(fitted.design, linear.model), float(np.fmax(variance_ratio(evidence), 1))
    ratios = {}
    for curve in curves:
        if len(columns := _further_shapes(curve, linear.model.frequencies)):
            position = fitted.estimates.position(curve.term.component)
            ratios[curve.term.name] = curve, VarianceTest.of(linear, position, columns, inflation=inflation)
    if not ratios:
        return Verdict("Every smooth has as large a k as its distinct values allow.")
    best, p_value = smallest(np.array([ratio.p_value() for _, ratio in ratios.values()]))
    name, (curve, ratio) = list(ratios.items())[best]
    if p_value >= LEVEL:
        return Verdict("No smooth leaves a pattern that a larger k would fit.", ratio.statistic, p_value)
    margins = curve.recipe.basis.margins
    sizes = [str(min(2 * margin.size, margin.most_size(curve.coordinates))) for margin in margins]
    larger = sizes[0] if len(sizes) == 1 else f"c({', '.join(sizes)})"
    sentence = f"The data have a finer pattern than {name} can follow. Raise its k, as to k = {larger}."
    return Verdict(sentence, ratio.statistic, p_value, labels=(name,))


def _further_shapes(curve: Curve, weights: FloatArray) -> FloatArray:
    """(columns, rows): the penalised columns of a larger basis, less what the smooth's own can fit."""
    basis, coordinates = curve.recipe.basis, curve.coordinates
    own = np.vstack(basis(coordinates))
    growth = min(_GROWTH, 1 + _MOST_ADDED / len(own)) ** (1 / len(basis.margins))
    margins = tuple(
        replace(margin, size=min(ceil(growth * margin.size), margin.most_size(coordinates)))
        for margin in basis.margins
    )
    larger = SmoothBasis.learn(margins, coordinates, weights)(coordinates)[1]
    own /= np.linalg.norm(own, axis=1, keepdims=True)
    further = larger - np.linalg.lstsq(own.T, larger.T)[0].T @ own
    is_new = np.square(further).sum() > _NO_NEW_SHAPE * np.square(larger).sum()
    return np.asarray(further * curve.multipliers if is_new else further[:0])
