"""The same model fitted to other counts, for bootstraps and simulated studies."""

from dataclasses import replace

import numpy as np

from outof.arrays import Counts, FloatArray
from outof.engine.model import build_model
from outof.errors import OutofError
from outof.inference.fitted import Fitted, fit_model

_MOST_REPEATED_ROWS = 5_000_000  # bounds the memory of one refit


def refit(fitted: Fitted, successes: FloatArray) -> Fitted:
    """The same design fitted to other counts. Its `design.frame` still holds the first response."""
    counts, estimates = replace(fitted.design.counts, successes=successes), fitted.estimates
    design, model = replace(fitted.design, counts=counts), replace(estimates.whole, counts=counts)
    return fit_model(design, fitted.options, model, estimates.bases)


def unweighted(fitted: Fitted) -> Fitted:
    """The fit with each row repeated by its weight, so that every repeat can get a count of its own."""
    design = fitted.design
    if (weights := design.counts.weights) is None:
        return fitted
    if fitted.n_obs > _MOST_REPEATED_ROWS or (weights % 1).any():
        raise OutofError(
            "A simulation repeats each row by its weight, so the weights must be whole numbers that add "
            f"up to no more than {_MOST_REPEATED_ROWS:,}. Use a method that does not simulate."
        )
    rows = np.repeat(np.arange(len(weights)), weights.astype(np.intp))
    counts = Counts(design.counts.successes[rows], design.counts.trials[rows])
    parts = {name: part.take(rows) for name, part in design.parts.items()}
    design = replace(design, counts=counts, parts=parts)
    return fit_model(design, fitted.options, *build_model(design, fitted.likelihood))
