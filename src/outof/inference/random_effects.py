"""The random terms of a fit, and the table of their effects."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from outof.arrays import FloatArray, IntArray
from outof.engine.integrate.laplace import Laplace
from outof.engine.latent.field import Term
from outof.formula import RandomTerm
from outof.inference.fitted import Fitted

_LONGEST_SERIES_IN_FULL = 30  # a longer one lists only its first two time points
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
