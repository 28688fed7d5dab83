"""Linear predictors of any rows, with what their uncertainty owes to the random effects."""

from dataclasses import dataclass, replace

import numpy as np

from outof.arrays import FloatArray, IntArray
from outof.engine.estimates import Linear
from outof.engine.integrate.laplace import Laplace
from outof.engine.sparse.cholesky import Factor
from outof.errors import OutofError
from outof.formula import Part, RandomTerm
from outof.inference.fitted import Fitted
from outof.inference.random_effects import PlacedTerm, placed_terms


@dataclass(frozen=True)
class Loadings:
    """A random term's share in some rows: the sum of `values * latent[columns]` over slots."""

    component: str
    columns: IntArray  # (slots, rows)
    values: FloatArray  # zero where the level is new
    unseen_variance: FloatArray  # of the effect of a new level


@dataclass(frozen=True)
class Predictors:
    linear: dict[str, Linear]  # the gradient is the total one, through the mode
    loadings: tuple[Loadings, ...] = ()
    factor: Factor | None = None

    def latent_variance(self, weights: dict[str, FloatArray | float]) -> FloatArray | float:
        """The variance, given the parameters, of a weighted sum of the predictors: z'ΛH⁻¹Λ'z."""
        used = [own for own in self.loadings if own.component in weights]
        if not (used and self.factor):
            return 0.0
        columns = np.vstack([own.columns for own in used])
        values = np.vstack([own.values * weights[own.component] for own in used])
        variance = sum(own.unseen_variance * np.square(weights[own.component]) for own in used)
        for slot in range(len(columns)):
            entries = self.factor.inverse_entries(*np.broadcast_arrays(columns[: slot + 1], columns[slot]))
            entries[:slot] *= 2
            variance = variance + values[slot] * (values[: slot + 1] * entries).sum(axis=0)
        return variance


def fixed_predictors(fitted: Fitted, parts: dict[str, Part]) -> Predictors:
    linear = {name: fitted.estimates.linear(name, part.matrix, part.offset) for name, part in parts.items()}
    return Predictors(linear)


def conditional_predictors(fitted: Fitted, parts: dict[str, Part]) -> Predictors:
    """With the random effects at their modes; a new level's effect is zero."""
    linear, estimates = fixed_predictors(fitted, parts).linear, fitted.estimates
    if not (terms := matched_terms(fitted, parts)):
        return Predictors(linear)
    laplace, parameters = Laplace(estimates.model), estimates.parameters
    point = laplace.at_mode(parameters)
    if not point.mode:
        raise OutofError(
            'The fit did not converge, and has no random effects to predict with. Use random="zero".'
        )
    latent, slopes, loadings = point.mode.latent, laplace.mode_slopes(point), []
    for term, rows in terms:
        effects = np.arange(rows.values.shape[1])[:, None] if rows.times is None else rows.times[None]
        seen = (rows.codes >= 0) & (effects >= 0).all(axis=0)
        columns, values = term.index[rows.codes, effects], (rows.values @ term.factor(parameters)).T
        own = Loadings(term.component, columns, values * seen, (values**2).sum(axis=0) * ~seen)
        gradient = linear[term.component].gradient + np.einsum("sr,srp->rp", own.values, slopes[columns])
        for which, slope in _factor_slopes(term, parameters):
            gradient[:, which] += ((rows.values @ slope).T * seen * latent[columns]).sum(axis=0)
        effect = (own.values * latent[columns]).sum(axis=0)
        before = linear[term.component]
        linear[term.component] = replace(
            before, value=before.value + effect, gradient=gradient, shift=before.shift + effect
        )
        loadings.append(own)
    return Predictors(linear, tuple(loadings), point.mode.factor)


def random_variance(fitted: Fitted, component: str, part: Part) -> Linear:
    """The variance that the random effects give each row's predictor."""
    parameters = fitted.estimates.parameters
    variance, gradient = np.zeros(len(part.matrix)), np.zeros((len(part.matrix), len(parameters)))
    for term, rows in matched_terms(fitted, {component: part}):
        values = rows.values @ term.factor(parameters)
        variance += (values**2).sum(axis=1)
        for which, slope in _factor_slopes(term, parameters):
            gradient[:, which] = 2 * (values * (rows.values @ slope)).sum(axis=1)
    return Linear(variance, gradient)


def matched_terms(fitted: Fitted, parts: dict[str, Part]) -> list[tuple[PlacedTerm, RandomTerm]]:
    placed = list(placed_terms(fitted))
    return [
        pair
        for name, part in parts.items()
        for pair in zip([term for term in placed if term.component == name], part.random, strict=True)
    ]


def _factor_slopes(term: PlacedTerm, parameters: FloatArray) -> list[tuple[int, FloatArray]]:
    slopes = term.held.transform @ term.held.structure.factor(parameters[term.parameters])[1]
    return list(enumerate(slopes, term.parameters.start))
