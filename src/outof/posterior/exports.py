"""Joint draws as a table, and for ArviZ."""

from typing import Any

import numpy as np
import pandas as pd

from outof.errors import OutofError
from outof.estimands.expectations import coefficients, linear_predictor
from outof.estimands.random_effects import every_effect
from outof.posterior.draws import draw
from outof.posterior.hyperparameters.named import effect_labels
from outof.posterior.reported import ReportedQuantities


def draw_table(
    reported: ReportedQuantities, count: int, rng: np.random.Generator, random: bool
) -> pd.DataFrame:
    bayesian, draws = reported.bayesian, draw(reported.joint, count, rng)
    names = [*reported.fixed_names, *reported.hyper_names]
    values = [
        draws.of(coefficients(bayesian.design, "cond")),
        *(own.drawn(draws) for own in reported.hyperparameters),
    ]
    for term in bayesian.model.terms if random else ():
        labels, functions = effect_labels(term), every_effect(bayesian.design, term)
        names += [f"{term.name}[{label}]" for label in _joined(labels)]
        values.append(draws.of(functions))
    return pd.DataFrame(np.column_stack(values), columns=names)


def data_tree(reported: ReportedQuantities, count: int, rng: np.random.Generator) -> Any:
    try:
        import xarray
    except ImportError:
        raise OutofError(
            'to_arviz needs xarray. In the clone of outof, run: pip install ".[arviz]"'
        ) from None

    bayesian, draws = reported.bayesian, draw(reported.joint, count, rng)
    observed = bayesian.weights > 0
    counts = bayesian.model.counts.take(bayesian.weights > 0)
    chain = ("chain", "draw")
    coordinates = {"chain": [0], "draw": np.arange(count)}
    labels = {"term": list(reported.fixed_names)}
    variables: dict[str, Any] = {
        "fixed": ((*chain, "term"), draws.of(coefficients(bayesian.design, "cond"))[None])
    }
    variables |= {own.name: (chain, own.drawn(draws)[None]) for own in reported.hyperparameters}
    for term in bayesian.model.terms:
        table, functions = effect_labels(term), every_effect(bayesian.design, term)
        labels[f"{term.name} level"] = _joined(table)
        variables[f"{term.name} effect"] = ((*chain, f"{term.name} level"), draws.of(functions)[None])
    # A slash would start a group.
    variables = {
        name.replace("/", "÷"): ([axis.replace("/", "÷") for axis in axes], own)
        for name, (axes, own) in variables.items()
    }
    labels = {name.replace("/", "÷"): own for name, own in labels.items()}

    predictors = [
        linear_predictor(bayesian.model, name, part.take(observed), "include")
        for name, part in bayesian.design.parts.items()
    ]
    values = np.array([draws.of(own).ravel() for own in predictors])
    repeated = counts.take(np.tile(np.arange(len(counts)), count))
    by_row = {
        "log_likelihood": bayesian.likelihood.on(repeated)(values, 0),
        "posterior_predictive": bayesian.likelihood.draw(rng, repeated.trials, values),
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
