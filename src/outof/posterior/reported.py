"""The marginals that a posterior reports, each computed on first use."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from outof.posterior.functions import Functions
from outof.posterior.hyperparameters.named import (
    Hyperparameter,
    coefficient_functions,
    effect_functions,
    hyperparameters,
)
from outof.posterior.marginals.quantiles import Marginals, of_points
from outof.posterior.prediction import inverse_link
from outof.posterior.problem import Problem
from outof.posterior.solution import Solution


@dataclass(frozen=True)
class Reported:
    solution: Solution

    @property
    def problem(self) -> Problem:
        return self.solution.problem

    @property
    def fixed_names(self) -> tuple[str, ...]:
        return self.problem.design.parts["cond"].names

    @cached_property
    def fixed(self) -> Marginals:
        return self.solution.marginals(coefficient_functions(self.problem, "cond"))

    @cached_property
    def hyperparameters(self) -> list[Hyperparameter]:
        return hyperparameters(self.problem)

    @property
    def hyper_names(self) -> list[str]:
        return [own.name for own in self.hyperparameters]

    @cached_property
    def hyper(self) -> Marginals:
        problem, fine = self.problem, self.solution.fine
        plain = {
            source: self.solution.marginals(coefficient_functions(problem, source))
            if isinstance(source, str)
            else of_points(
                problem.covariances[source].values(fine.hyper[:, problem.spans[source]]).T, fine.weights
            )
            for source in dict.fromkeys(own.source for own in self.hyperparameters)
        }
        return Marginals.joined(
            [
                plain[own.source].take([own.index]).transformed(own.function, own.rising)
                for own in self.hyperparameters
            ]
        )

    @cached_property
    def random(self) -> dict[str, tuple[pd.DataFrame, Marginals]]:
        """Each term's labels and effects."""
        found = {
            own.name: effect_functions(self.problem, index)
            for index, own in enumerate(self.problem.covariances)
        }
        return {
            name: (labels, self.solution.marginals(functions)) for name, (labels, functions) in found.items()
        }

    @property
    def row_names(self) -> pd.Index:
        """The labels of the rows used, or their positions in the data if a label repeats."""
        design = self.problem.design
        return (design.index if design.index.is_unique else pd.RangeIndex(len(design.index)))[design.used]

    @cached_property
    def predictor(self) -> Marginals:
        return self.solution.marginals(
            Functions.of_rows(self.problem, "cond", self.problem.design.parts["cond"])
        )

    @cached_property
    def fitted(self) -> Marginals:
        return self.predictor.transformed(inverse_link(self.problem.likelihood))

    def priors(self) -> pd.Series:
        described = [own.described for own in self.problem.coefficients.values()]
        described += [own.described for own in self.problem.covariances]
        names = [name for own in described for name in own]
        texts = [text for own in described for text in own.values()]
        return pd.Series(texts, pd.Index(names, name="parameter"), name="prior")
