"""Posteriors ranked by expected log predictive density (Vehtari, Gelman and Gabry, 2017)."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from outof.arrays import Counts, FloatArray
from outof.errors import listed
from outof.inference.comparison import check_same_rows
from outof.posterior.reported import ReportedQuantities

CLEAR_ERRORS, CLEAR_ELPD = 2, 4  # a difference is clear past both: in standard errors, and in elpd


def elpd_table(
    posteriors: Mapping[str, ReportedQuantities], flags: Mapping[str, Mapping[str, str]]
) -> tuple[pd.DataFrame, list[str]]:
    """Best first, and the notes that go with it."""
    first, counts = next(iter(posteriors)), {name: _observed(each) for name, each in posteriors.items()}
    for name in posteriors:
        check_same_rows(first, counts[first], name, counts[name])
    weights = counts[first].frequencies
    pointwise = {name: _pointwise(each) for name, each in posteriors.items()}
    best = max(pointwise.values(), key=lambda values: weights @ values)
    records = [
        {
            "elpd": weights @ pointwise[name],
            "se": _error_of_sum(pointwise[name], weights),
            "delta_elpd": weights @ (pointwise[name] - best),
            "delta_se": _error_of_sum(pointwise[name] - best, weights),
            "p_eff": each.criteria.waic[1],
            "waic": each.criteria.waic[0],
            "converged": "not_converged" not in flags[name],
            "flags": ", ".join(flags[name]),
        }
        for name, each in posteriors.items()
    ]
    notes = ["elpd is the sum of each row's log probability given the other rows. Larger is better."]
    if any(each.bayesian.model.varying_terms for each in posteriors.values()):
        notes.append("It measures the prediction of a new row in a known group, and not that of a new group.")
    if failed := [repr(name) for name, each in posteriors.items() if each.criteria.failed.any()]:
        notes.append(
            f"Some rows of {listed(failed)} have no CPO. WAIC's estimate stands in, and may be too high."
        )
    table = pd.DataFrame(records, pd.Index(posteriors, name="model"))
    return table.sort_values("elpd", ascending=False, kind="stable"), notes


def _observed(reported: ReportedQuantities) -> Counts:
    return reported.bayesian.model.counts.take(reported.bayesian.weights > 0)


def _pointwise(reported: ReportedQuantities) -> FloatArray:
    criteria = reported.criteria
    return np.where(criteria.failed, criteria.log_pointwise, criteria.log_cpo)[reported.bayesian.weights > 0]


def _error_of_sum(values: FloatArray, weights: FloatArray) -> float:
    count, centred = weights.sum(), values - np.average(values, weights=weights)
    return float(np.sqrt(weights @ centred**2 * count / max(count - 1, 1)))
