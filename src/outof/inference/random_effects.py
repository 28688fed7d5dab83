"""Tables of the random effects and of their standard deviations and correlations."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from outof.arrays import FloatArray, IntArray
from outof.engine.estimates import Linear
from outof.engine.field import Term
from outof.engine.laplace import Laplace
from outof.formula import RandomTerm
from outof.inference.fitted import Fitted
from outof.inference.wald import infer

_LONGEST_SERIES_IN_FULL = 30  # a longer one lists only its first two time points
_VARCORR = ["component", "group", "term", "partner", "kind", "estimate", "lower", "upper"]
_RANEF = ["component", "group", "level", "term", "estimate", "sd"]


@dataclass(frozen=True)
class PlacedTerm:
    """A random term as the user wrote it and as the engine holds it."""

    component: str
    written: RandomTerm
    held: Term
    parameters: slice
    index: IntArray  # (levels, effects) into the latent vector

    def factor(self, parameters: FloatArray) -> FloatArray:
        """From latent variables to the user's effects."""
        return self.held.transform @ self.held.structure.factor(parameters[self.parameters])[0]

    def covariance(self, parameters: FloatArray) -> FloatArray:
        structure, transform = self.held.structure, self.held.transform
        if structure.slots == structure.width:
            return transform @ structure.covariance(parameters[self.parameters]) @ transform.T
        shown = structure if structure.width <= _LONGEST_SERIES_IN_FULL else replace(structure, width=2)
        return np.asarray(transform**2 * shown.covariance(parameters[self.parameters]))


def placed_terms(fitted: Fitted) -> Iterator[PlacedTerm]:
    model = fitted.estimates.model
    if not (field := model.field):
        return
    written = [
        (name, term) for name in fitted.likelihood.components for term in fitted.design.parts[name].random
    ]
    for (name, term), held, span, index in zip(
        written, field.terms, field.term_parameters, field.index, strict=True
    ):
        yield PlacedTerm(
            name, term, held, slice(model.theta.start + span.start, model.theta.start + span.stop), index
        )


def variance_table(fitted: Fitted, level: float) -> pd.DataFrame:
    records = [record for term in placed_terms(fitted) for record in _variance_records(fitted, term, level)]
    return pd.DataFrame(records, columns=_VARCORR)


def _variance_records(fitted: Fitted, term: PlacedTerm, level: float) -> Iterator[tuple[object, ...]]:
    """Wald intervals for log sd and for Fisher's z of a correlation."""
    parameters = fitted.estimates.parameters
    width = len(term.covariance(parameters))
    pairs = np.triu_indices(width, 1)

    def unbounded(at: FloatArray) -> FloatArray:
        covariance = term.covariance(at)
        sds = np.sqrt(covariance.diagonal())
        correlations = np.clip(np.round((covariance / sds / sds[:, None])[pairs], 14), -1, 1)
        return np.append(np.log(sds), np.arctanh(correlations))

    with np.errstate(divide="ignore", invalid="ignore"):  # at a boundary
        value = unbounded(parameters)
        gradient = np.zeros((len(value), len(parameters)))
        for which in range(term.parameters.start, term.parameters.stop):
            nudge = 1e-6 * np.eye(1, len(parameters), which)[0]
            gradient[:, which] = (unbounded(parameters + nudge) - unbounded(parameters - nudge)) / 2e-6
    inferred = infer(fitted, Linear(value, np.nan_to_num(gradient, posinf=0, neginf=0)), level, test=False)
    results, names = np.transpose([value, inferred.lower, inferred.upper]), term.written.names
    head = term.component, term.written.group
    for name, result in zip(names, results[:width], strict=False):
        yield *head, name, None, "sd", *np.exp(np.minimum(result, 700))
    for first, second, result in zip(*pairs, results[width:], strict=True):
        yield *head, names[first], names[second], "corr", *np.tanh(result)


def effects_table(fitted: Fitted) -> pd.DataFrame:
    estimates = fitted.estimates
    if not estimates.model.field or not (mode := Laplace(estimates.model).at_mode(estimates.parameters).mode):
        return pd.DataFrame(columns=_RANEF)
    tables = []
    for term in placed_terms(fitted):
        factor, written = term.factor(estimates.parameters), term.written
        index = term.index.reshape(-1, len(factor))
        covariance = mode.factor.inverse_entries(*np.broadcast_arrays(index[:, :, None], index[:, None]))
        columns = (
            term.component,
            written.group,
            np.repeat(written.levels, len(written.names)),
            np.tile(np.array(written.names, object), len(written.levels)),
            (mode.latent[index] @ factor.T).ravel(),
            np.sqrt(np.maximum(np.einsum("ia,lab,ib->li", factor, covariance, factor), 0)).ravel(),
        )
        tables.append(pd.DataFrame(dict(zip(_RANEF, columns, strict=True))))
    return pd.concat(tables, ignore_index=True)
