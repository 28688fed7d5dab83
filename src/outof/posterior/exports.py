"""Joint draws as a table, and for ArviZ."""

from typing import Any

import numpy as np
import pandas as pd

from outof.errors import OutofError
from outof.estimands.expectations import coefficients
from outof.estimands.random_effects import every_effect
from outof.posterior.draws import draw
from outof.posterior.reported import ReportedQuantities, effect_labels
from outof.terms import RandomTerm


def draw_table(
    reported: ReportedQuantities, count: int, rng: np.random.Generator, random: bool
) -> pd.DataFrame:
    """A row a draw: the mean's coefficients, the hyperparameters and, if asked, the random effects."""
    bayesian, draws = reported.bayesian, draw(reported.joint, count, rng)
    names = [*reported.fixed_names, *reported.hyper_names]
    values = [draws.of(coefficients(bayesian.design, "cond"))]
    values += [parameter.drawn(draws) for parameter in reported.hyperparameters]
    for term in bayesian.model.terms if random else ():
        names += [f"{term.name}[{label}]" for label in _level_names(term)]
        values.append(draws.of(every_effect(bayesian.design, term)))
    return pd.DataFrame(np.column_stack(values), columns=names)


def data_tree(reported: ReportedQuantities, count: int, rng: np.random.Generator) -> Any:
    """An xarray DataTree with ArviZ's groups, as one chain."""
    try:
        import xarray
    except ImportError:
        raise OutofError(
            'to_arviz needs xarray. In the clone of outof, run: pip install ".[arviz]"'
        ) from None

    bayesian, draws = reported.bayesian, draw(reported.joint, count, rng)
    observed = bayesian.weights > 0
    counts = bayesian.model.counts.take(observed)
    chain = ("chain", "draw")
    coordinates = {"chain": [0], "draw": np.arange(count)}
    labels = {"term": list(reported.fixed_names)}
    fixed = draws.of(coefficients(bayesian.design, "cond"))
    variables: dict[str, Any] = {"fixed": ((*chain, "term"), fixed[None])}
    for parameter in reported.hyperparameters:
        variables[_unslashed(parameter.name)] = chain, parameter.drawn(draws)[None]
    for term in bayesian.model.terms:
        name, effects = _unslashed(term.name), every_effect(bayesian.design, term)
        labels[f"{name} level"] = _level_names(term)
        variables[f"{name} effect"] = ((*chain, f"{name} level"), draws.of(effects)[None])

    predictors = [bayesian.row_predictor(name).take(observed) for name in bayesian.design.parts]
    values = np.array([draws.of(predictor).ravel() for predictor in predictors])
    repeated = counts.take(np.tile(np.arange(len(counts)), count))
    by_row = {
        "log_likelihood": bayesian.likelihood.on(repeated)(values, 0),
        "posterior_predictive": bayesian.likelihood.draw(rng, repeated.trials, values),
    }
    rows = {"row": reported.row_names[observed].to_flat_index().to_numpy()}
    groups = {
        name: xarray.Dataset({"y": ((*chain, "row"), drawn.reshape(1, count, -1))}, coordinates | rows)
        for name, drawn in by_row.items()
    }
    groups["observed_data"] = xarray.Dataset({"y": ("row", counts.successes)}, rows)
    groups["constant_data"] = xarray.Dataset({"trials": ("row", counts.trials)}, rows)
    return xarray.DataTree.from_dict({"posterior": xarray.Dataset(variables, coordinates | labels), **groups})


def _level_names(term: RandomTerm) -> list[str]:
    return [", ".join(row) for row in effect_labels(term).astype(str).to_numpy()]


def _unslashed(name: str) -> str:
    """In a DataTree a slash would start a group."""
    return name.replace("/", "÷")
