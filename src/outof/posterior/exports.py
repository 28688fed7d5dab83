"""Joint draws as a table, and for ArviZ."""

from dataclasses import replace
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from outof.arrays import FloatArray, IntArray
from outof.errors import OutofError
from outof.estimands.expectations import coefficients
from outof.estimands.random_effects import every_effect
from outof.posterior.draws import Draws, check_size, draw
from outof.posterior.reported import ReportedQuantities, effect_labels
from outof.terms import RandomTerm


def draw_table(reported: ReportedQuantities, draws: Draws, random: bool) -> pd.DataFrame:
    """A row a draw: the mean's coefficients, the hyperparameters and, if asked, the random effects."""
    bayesian = reported.bayesian
    names = [*reported.fixed_names, *reported.hyper_names]
    values = [draws.of(coefficients(bayesian.design, "cond"))]
    values += [parameter.drawn(draws) for parameter in reported.hyperparameters]
    for term in bayesian.model.varying_terms if random else ():
        names += [f"{term.name}[{label}]" for label in _level_names(term)]
        values.append(draws.of(every_effect(bayesian.design, term)))
    return pd.DataFrame(np.column_stack(values), columns=names)


def data_tree(reported: ReportedQuantities, count: int, rng: np.random.Generator) -> Any:
    """ArviZ's groups, as one chain."""
    try:
        import xarray
    except ImportError:
        raise OutofError(
            'to_arviz needs xarray. In the clone of outof, run: pip install ".[arviz]"'
        ) from None

    bayesian = reported.bayesian
    check_size(count, int(bayesian.weights.sum()))
    # ArviZ leaves out one column at a time, so a row stands as often as it occurred.
    rows = np.repeat(np.arange(len(bayesian.weights)), bayesian.weights.astype(int))
    counts, chain = replace(bayesian.model.counts.take(rows), weights=None), ("chain", "draw")
    coordinates, by_row = {"chain": [0], "draw": np.arange(count)}, _row_coordinates(reported, rows)

    def of_rows(values: np.ndarray) -> Any:
        return xarray.Dataset({"y": ((*chain, "row"), values.reshape(1, count, -1))}, coordinates | by_row)

    draws = draw(reported.joint, count, rng)
    values = draws.predictors(rows)
    repeated, (variables, labels) = counts.repeated(count), _parameters(reported, draws)
    named = {name: ((*chain, *axes), drawn[None]) for name, (axes, drawn) in variables.items()}
    groups = {
        "posterior": xarray.Dataset(named, coordinates | labels),
        "log_likelihood": of_rows(bayesian.likelihood.on(repeated)(values, 0)),
        "posterior_predictive": of_rows(
            bayesian.likelihood.draw(rng, repeated.trials, values).astype(np.int64)
        ),
        "observed_data": xarray.Dataset({"y": ("row", counts.successes.astype(np.int64))}, by_row),
    }
    if not np.isnan(counts.trials).any():
        groups["constant_data"] = xarray.Dataset({"trials": ("row", counts.trials.astype(np.int64))}, by_row)
    tree = xarray.DataTree.from_dict(groups)
    # Before its version 1, which needs Python 3.12, ArviZ takes only a class of its own.
    if find_spec("arviz") and version("arviz").startswith("0."):
        return import_module("arviz").from_datatree(tree)
    return tree


def _parameters(
    reported: ReportedQuantities, draws: Draws
) -> tuple[dict[str, tuple[tuple[str, ...], FloatArray]], dict[str, list[str]]]:
    """Each variable's further axes and its draws, and the labels along those axes."""
    design, labels = reported.bayesian.design, {"term": list(reported.fixed_names)}
    variables: dict[str, tuple[tuple[str, ...], FloatArray]] = {}
    variables["fixed"] = ("term",), draws.of(coefficients(design, "cond"))
    for parameter in reported.hyperparameters:
        variables[_unslashed(parameter.name)] = (), parameter.drawn(draws)
    for term in reported.bayesian.model.varying_terms:
        name = _unslashed(term.name)
        labels[f"{name} level"] = _level_names(term)
        variables[f"{name} effect"] = (f"{name} level",), draws.of(every_effect(design, term))
    return variables, labels


def _row_coordinates(reported: ReportedQuantities, rows: IntArray) -> dict[str, Any]:
    """The rows' labels, as the numbers or text that netCDF takes. If they repeat, positions index them."""
    names = reported.row_names[rows].to_flat_index()
    labels = names.to_numpy() if names.dtype in (np.int64, np.float64) else np.array(list(map(str, names)))
    if len(np.unique(labels)) == len(labels):
        return {"row": labels}
    return {"row": np.arange(len(labels)), "label": ("row", labels)}


def _level_names(term: RandomTerm) -> list[str]:
    return [", ".join(row) for row in effect_labels(term).astype(str).to_numpy()]


def _unslashed(name: str) -> str:
    """In a DataTree a slash would start a group."""
    return name.replace("/", "÷")
