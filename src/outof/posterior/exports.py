"""Joint draws as a table, as new counts, and for ArviZ."""

from typing import Any

import numpy as np
import pandas as pd

from outof.errors import OutofError
from outof.posterior.draws import check_size, draw
from outof.posterior.forecasts import Target
from outof.posterior.hyperparameters.named import coefficient_functions, effect_functions
from outof.posterior.prediction import replicate
from outof.posterior.reported import Reported
from outof.posterior.solution import Solution
from outof.simulation.counts import counts_table


def draw_table(reported: Reported, count: int, rng: np.random.Generator, random: bool) -> pd.DataFrame:
    problem, draws = reported.problem, draw(reported.solution, count, rng)
    names = [*reported.fixed_names, *reported.hyper_names]
    values = [
        draws.of(coefficient_functions(problem, "cond")),
        *(own.drawn(draws) for own in reported.hyperparameters),
    ]
    for index, term in enumerate(problem.covariances if random else ()):
        labels, functions = effect_functions(problem, index)
        names += [f"{term.name}[{label}]" for label in _joined(labels)]
        values.append(draws.of(functions))
    return pd.DataFrame(np.column_stack(values), columns=names)


def simulate(solution: Solution, newdata: object, count: int, rng: np.random.Generator) -> pd.DataFrame:
    target = Target(solution.problem, newdata)
    predictors = target.predictors(list(solution.problem.design.parts), "include")
    check_size(count, len(predictors[0]))
    counts = np.hstack(list(replicate(draw(solution, count, rng), predictors, target.trials(), rng)))
    return counts_table(counts.T, solution.problem.design, newdata)


def data_tree(reported: Reported, count: int, rng: np.random.Generator) -> Any:
    try:
        import xarray
    except ImportError:
        raise OutofError(
            'to_arviz needs xarray. In the clone of outof, run: pip install ".[arviz]"'
        ) from None

    problem, draws = reported.problem, draw(reported.solution, count, rng)
    observed = problem.weights > 0
    counts = problem.model.counts.take(problem.weights > 0)
    chain = ("chain", "draw")
    coordinates = {"chain": [0], "draw": np.arange(count)}
    labels = {"term": list(reported.fixed_names)}
    variables: dict[str, Any] = {
        "fixed": ((*chain, "term"), draws.of(coefficient_functions(problem, "cond"))[None])
    }
    variables |= {own.name: (chain, own.drawn(draws)[None]) for own in reported.hyperparameters}
    for index, term in enumerate(problem.covariances):
        table, functions = effect_functions(problem, index)
        labels[f"{term.name} level"] = _joined(table)
        variables[f"{term.name} effect"] = ((*chain, f"{term.name} level"), draws.of(functions)[None])
    # A slash would start a group.
    variables = {
        name.replace("/", "÷"): ([axis.replace("/", "÷") for axis in axes], own)
        for name, (axes, own) in variables.items()
    }
    labels = {name.replace("/", "÷"): own for name, own in labels.items()}

    predictors = [
        own.take(observed) for own in Target(problem, None).predictors(list(problem.design.parts), "include")
    ]
    values = np.array([draws.of(own).ravel() for own in predictors])
    repeated = counts.take(np.tile(np.arange(len(counts)), count))
    by_row = {
        "log_likelihood": problem.likelihood.on(repeated)(values, 0),
        "posterior_predictive": problem.likelihood.draw(rng, repeated.trials, values),
    }
    rows = {"row": reported.row_names[observed].to_flat_index().to_numpy()}
    groups = {
        name: xarray.Dataset({"y": ((*chain, "row"), own.reshape(1, count, -1))}, coordinates | rows)
        for name, own in by_row.items()
    }
    groups["observed_data"] = xarray.Dataset({"y": ("row", counts.successes)}, rows)
    groups["constant_data"] = xarray.Dataset({"trials": ("row", counts.trials)}, rows)
    return xarray.DataTree.from_dict({"posterior": xarray.Dataset(variables, coordinates | labels), **groups})


def _joined(labels: pd.DataFrame) -> list[str]:
    return [", ".join(row) for row in labels.astype(str).to_numpy()]
