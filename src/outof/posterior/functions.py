"""Linear functions of one predictor's coefficients and random effects, at any hyperparameters."""

from dataclasses import dataclass, replace

import numpy as np

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.engine.latent.gaussian import Linear
from outof.formula import Part
from outof.posterior.problem import Problem


@dataclass(frozen=True)
class Effects:
    """One random term's share: `values` times the effects of a level, at a time point if it is a series."""

    term: int  # among the problem's covariances
    codes: IntArray  # −1 for a level that was not fitted
    times: IntArray  # zero unless it is a series
    values: FloatArray  # (functions, effects)

    def take(self, which: IntArray | BoolArray | slice) -> "Effects":
        return Effects(self.term, self.codes[which], self.times[which], self.values[which])

    def loadings(self, problem: Problem, hyper: FloatArray) -> FloatArray:
        """On the level's standardised effects, (slots, functions)."""
        own = problem.covariances[self.term]
        factor = own.held.structure.factor(own.theta(hyper[problem.spans[self.term]]))[0]
        return np.asarray((self.values @ own.held.transform @ factor).T)


@dataclass(frozen=True)
class Functions:
    component: str
    matrix: FloatArray  # (functions, the user's coefficients)
    offset: FloatArray
    effects: tuple[Effects, ...] = ()

    @staticmethod
    def of_coefficients(component: str, matrix: FloatArray) -> "Functions":
        return Functions(component, matrix, np.zeros(len(matrix)))

    @staticmethod
    def of_rows(problem: Problem, component: str, part: Part, random: bool = True) -> "Functions":
        terms = [index for index, own in enumerate(problem.covariances) if own.component == component]
        effects = [
            Effects(
                index, own.codes, np.zeros_like(own.codes) if own.times is None else own.times, own.values
            )
            for index, own in zip(terms, part.random if random else (), strict=random)
        ]
        return Functions(component, part.matrix, part.offset, tuple(effects))

    def __len__(self) -> int:
        return len(self.matrix)

    def take(self, which: IntArray | BoolArray | slice) -> "Functions":
        effects = tuple(own.take(which) for own in self.effects)
        return Functions(self.component, self.matrix[which], self.offset[which], effects)

    @property
    def known(self) -> BoolArray:
        """Those with no missing value."""
        return np.asarray(np.isfinite(self._table()).all(axis=1))

    def distinct(self) -> tuple["Functions", IntArray]:
        """Those that differ by more than their offset, without it, and which of them each one is."""
        plain = replace(self, offset=np.zeros(len(self)))
        table = np.ascontiguousarray(plain._table())
        _, first, which = np.unique(
            table.view(f"V{table[0].nbytes}").ravel(), return_index=True, return_inverse=True
        )
        return plain.take(first), which

    def constant(self, problem: Problem, hyper: FloatArray) -> FloatArray:
        """The part that the field does not move, for hyperparameters along the last axis."""
        own = problem.coefficients[self.component]
        constant = self.offset + self.matrix @ own.origin
        if self.component in problem.latent:
            return np.asarray(constant + np.zeros((*hyper.shape[:-1], 1)))
        return np.asarray(
            constant + hyper[..., problem.span(self.component)] @ (self.matrix @ own.transform).T
        )

    def linear(self, problem: Problem, hyper: FloatArray) -> Linear:
        border = np.zeros((len(problem.field.border_index), len(self)))
        if self.component in problem.latent:
            border[problem.span(self.component)] = (
                self.matrix @ problem.coefficients[self.component].transform
            ).T
        columns, values = [np.empty((0, len(self)), np.int32)], [np.empty((0, len(self)))]
        for own in self.effects:
            values.append(own.loadings(problem, hyper) * (own.codes >= 0))
            within = own.times + np.arange(len(values[-1]))[:, None]
            columns.append(problem.field.index[own.term][own.codes, within])
        return Linear(np.vstack(columns), np.vstack(values), border)

    def unseen_variance(self, problem: Problem, hyper: FloatArray) -> FloatArray:
        """What the effects of new levels add."""
        variances = [
            (own.loadings(problem, hyper) ** 2).sum(axis=0) * (own.codes < 0) for own in self.effects
        ]
        return np.asarray(sum(variances, np.zeros(len(self))))

    def _table(self) -> FloatArray:
        parts = [part for own in self.effects for part in (own.codes, own.times, own.values)]
        return np.column_stack([self.matrix, self.offset, *parts])
