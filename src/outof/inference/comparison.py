"""Information criteria of fits to the same rows."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from outof.errors import OutofError
from outof.inference.fitted import Fitted
from outof.inference.flags import find_flags


def aic(fitted: Fitted) -> float:
    return 2 * fitted.n_params - 2 * fitted.estimates.loglik


def bic(fitted: Fitted) -> float:
    return float(np.log(fitted.n_obs) * fitted.n_params - 2 * fitted.estimates.loglik)


def check_comparable(fits: Mapping[str, Fitted]) -> None:
    (first_name, first), *_ = fits.items()
    for name, fitted in fits.items():
        if fitted.options.is_quasi:
            raise OutofError(
                f"{name!r} is quasi-binomial, which has no likelihood to compare. Leave it out, or fit it with "
                'family="betabinomial" or "cmb".'
            )
        ours, theirs = first.design.counts, fitted.design.counts
        if not np.array_equal([ours.successes, ours.frequencies], [theirs.successes, theirs.frequencies]):
            raise OutofError(
                f"{first_name!r} and {name!r} were fitted to different rows or counts ({first.n_obs:,} and "
                f"{fitted.n_obs:,} rows), so their likelihoods cannot be compared. Fit both to the same rows."
            )


def criteria_table(fits: Mapping[str, Fitted]) -> pd.DataFrame:
    check_comparable(fits)
    records = []
    for fitted in fits.values():
        size, spare = fitted.n_params, fitted.n_obs - fitted.n_params - 1
        records.append(
            {
                "n_params": size,
                "loglik": fitted.estimates.loglik,
                "aic": aic(fitted),
                "aicc": aic(fitted) + 2 * size * (size + 1) / spare if spare > 0 else np.inf,
                "bic": bic(fitted),
                "converged": fitted.estimates.converged,
                "flags": ", ".join(find_flags(fitted)),
            }
        )
    table = pd.DataFrame(records, pd.Index(fits, name="model"))
    table.insert(3, "delta_aic", table["aic"] - table["aic"].min())
    support = np.exp(-table["delta_aic"] / 2)
    table.insert(6, "weight", support / support.sum())
    return table.sort_values("aic", kind="stable")
