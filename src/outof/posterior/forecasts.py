"""Tables of predictions, for the rows that were fitted or for new ones."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from outof.arrays import FloatArray
from outof.errors import OutofError, check_choice
from outof.estimands.predictions import needed_components
from outof.formula import as_frame
from outof.posterior.functions import Functions
from outof.posterior.marginals.tables import interval_table, on_input_rows
from outof.posterior.prediction import Quantity, enough_draws, replicate, row_predictors
from outof.posterior.problem import Problem
from outof.posterior.solution import Solution
from outof.validation import check_level


@dataclass(frozen=True)
class Target:
    """The rows to predict."""

    problem: Problem
    newdata: object

    def predictors(self, components: list[str], random: str) -> tuple[Functions, ...]:
        design = self.problem.design
        if self.newdata is None:
            return row_predictors(self.problem, {name: design.parts[name] for name in components}, random)
        return row_predictors(
            self.problem, design.recipe.parts(self.newdata, random == "include", components), random
        )

    def trials(self) -> FloatArray:
        """1 where an unbounded family has none."""
        design = self.problem.design
        if np.isnan(design.counts.trials).all():
            return np.ones(len(design.counts) if self.newdata is None else len(as_frame(self.newdata)))
        trials = design.counts.trials if self.newdata is None else design.recipe.trials(self.newdata)
        if trials is None:
            raise OutofError(
                "Counts need the trials of the new rows. Add their column, which for trials given as "
                'an array is "(trials)".'
            )
        return trials

    def labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        if self.newdata is None:
            return on_input_rows(table, self.problem.design)
        return table.set_axis(as_frame(self.newdata).index)


def predict(
    solution: Solution, newdata: object, kind: str, random: str, interval: str, level: float
) -> pd.DataFrame:
    check_choice("interval", interval, ("credible", "confidence", "prediction"))
    check_level(level)
    problem, target = solution.problem, Target(solution.problem, newdata)
    predictors = target.predictors(needed_components(problem.design, kind), random)
    if kind == "link" and random == "average":
        predictors = target.predictors(["cond"], "zero")
    table = interval_table(
        Quantity(solution, predictors, kind == "link", random == "average").marginals(), level
    )
    # An unbounded family's mean is a count.
    if (
        kind in ("count", "response", "conditional")
        and (kind == "count") == problem.likelihood.family.bounded
    ):
        table = table.mul(target.trials() ** (1 if kind == "count" else -1), axis=0)
    if interval == "prediction":
        if kind not in ("count", "response"):
            raise OutofError(
                f'interval="prediction" bounds a count, and type={kind!r} is none. Use type="count".'
            )
        bounds = _new_counts(solution, target, random, level)
        table[["sd", "lower", "upper"]] = (bounds / (1 if kind == "count" else target.trials())).T
    return target.labelled(table)


def _new_counts(solution: Solution, target: Target, random: str, level: float) -> FloatArray:
    """The sd and the limits of each row's posterior predictive distribution."""
    trials, limits = target.trials(), [(1 - level) / 2, (1 + level) / 2]
    draws, rng = enough_draws(solution, len(trials))
    pieces = replicate(draws, target.predictors(list(solution.problem.design.parts), random), trials, rng)
    return np.hstack(
        [[own.std(axis=0), *np.quantile(own, limits, axis=0, method="inverted_cdf")] for own in pieces]
    )
