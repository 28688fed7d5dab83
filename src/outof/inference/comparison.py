"""Information criteria of fits to the same rows, and the checks that their likelihoods can be compared.

AIC is Akaike's (1974), AICc is Hurvich and Tsai's (1989), and BIC is Schwarz's (1978).
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from outof.arrays import Counts
from outof.errors import OutofError, listed
from outof.inference.fitted import Fitted, fit_design
from outof.inference.flags import find_flags
from outof.inference.smooths import gain_given_curves, penalised_df

CLOSE_AIC = 2  # models within this of the best have substantial support (Burnham and Anderson, 2002)
_SAME_WEIGHT = 1e-12  # relative; sampling weights of another scale differ by rounding


def aic(fitted: Fitted) -> float:
    """A smooth belongs to the mean, so it stands at its fitted curve and counts by its effective df."""
    gain = gain_given_curves(fitted.estimates) if fitted.estimates.model.smooths else 0.0
    return 2 * _counted(fitted) - 2 * (fitted.loglik + gain)


def _counted(fitted: Fitted) -> float:
    """The parameters that AIC pays for. Each smoothness is one, besides the df that it allows."""
    estimates = fitted.estimates
    return fitted.n_params + sum(penalised_df(estimates, term) for term in estimates.model.smooths)


def bic(fitted: Fitted) -> float:
    return float(np.log(fitted.n_obs) * fitted.n_params - 2 * fitted.loglik)


def comparable(fits: Mapping[str, Fitted]) -> tuple[dict[str, Fitted], tuple[str, ...]]:
    """The fits with their random effects integrated out alike, and a note if that took any refit."""
    first_name, first = next(iter(fits.items()))
    for name, fitted in fits.items():
        if fitted.options.is_quasi:
            raise OutofError(
                f"{name!r} is quasi-binomial, which has no likelihood to compare. Leave it out, or fit "
                'it with family="betabinomial" or "cmb".'
            )
        check_same_rows(first_name, first.design.counts, name, fitted.design.counts)
        _check_same_restriction(first_name, first, name, fitted)
        if fitted.options.firth != first.options.firth:
            raise OutofError(
                f"Only one of {first_name!r} and {name!r} has Firth's penalty, so their likelihoods cannot "
                "be compared. Give both the same firth=."
            )
    return _with_one_method(fits)


def _with_one_method(fits: Mapping[str, Fitted]) -> tuple[dict[str, Fitted], tuple[str, ...]]:
    """Approximations of different kinds err differently, so a mixture is refitted by the exact likelihood."""
    nodes = {
        name: fitted.options.nagq
        for name, fitted in fits.items()
        if fitted.estimates.whole.field and not fitted.options.reml
    }
    if len(set(nodes.values())) < 2:
        return dict(fits), ()
    stale = [name for name in nodes if nodes[name] != "auto"]
    refits = {name: fit_design(fits[name].design, replace(fits[name].options, nagq="auto")) for name in stale}
    note = f'Refitted {listed(map(repr, stale))} with nagq="auto", so that all have the exact likelihood.'
    return dict(fits) | refits, (note,)


def check_same_rows(first_name: str, ours: Counts, name: str, theirs: Counts) -> None:
    same = np.array_equal(ours.successes, theirs.successes)
    same = same and np.allclose(ours.frequencies, theirs.frequencies, rtol=_SAME_WEIGHT, atol=0)
    if not same or (np.abs(ours.trials - theirs.trials) > 0).any():
        sizes = " and ".join(f"{counts.repeats.sum():,.0f}" for counts in (ours, theirs))
        raise OutofError(
            f"{first_name!r} and {name!r} were fitted to different rows, counts or weights ({sizes} "
            "rows), so their likelihoods cannot be compared. Fit both to the same rows, "
            "in the same order: update() keeps them."
        )


def _check_same_restriction(first_name: str, first: Fitted, name: str, other: Fitted) -> None:
    """A REML likelihood changes with the mean's columns, even with their units and coding."""
    if first.options.reml != other.options.reml:
        raise OutofError(
            f"Only one of {first_name!r} and {name!r} is a REML fit, so their likelihoods cannot be "
            "compared. Fit both with reml=False."
        )
    if not first.options.reml:
        return
    ours, theirs = (fitted.design.parts["cond"] for fitted in (first, other))
    if not (
        first.likelihood.link.name == other.likelihood.link.name
        and np.array_equal(ours.offset, theirs.offset)
        and sorted(map(bytes, ours.matrix.T)) == sorted(map(bytes, theirs.matrix.T))
    ):
        raise OutofError(
            f"{first_name!r} and {name!r} are REML fits with different mean terms or links, so their "
            "likelihoods cannot be compared. Fit both with reml=False."
        )


def ranking_notes(fits: Mapping[str, Fitted]) -> Iterator[str]:
    """Where AIC means less than usual. Fits that have none are refused."""
    for name, fitted in fits.items():
        if fitted.options.sampling_weights is not None:
            raise OutofError(
                f"{name!r} has sampling weights, and so no likelihood or AIC. Test nested models with "
                "outof.lrt, or terms with anova()."
            )
    if any(fitted.design.clusters for fitted in fits.values()):
        yield "AIC ignores cluster=, so it may favour too many terms. outof.lrt allows for clusters."
    if any(fitted.estimates.model.smooths for fitted in fits.values()):
        yield "AIC takes a smooth at its fitted curve and effective df; loglik and BIC integrate it out."
    if any(fitted.options.firth for fitted in fits.values()):
        yield "The log-likelihoods are taken at Firth's estimates, without the penalty."


def criteria_table(fits: Mapping[str, Fitted]) -> pd.DataFrame:
    records = []
    for fitted in fits.values():
        size = _counted(fitted)
        spare = fitted.n_obs - size - 1
        records.append(
            {
                "n_params": fitted.n_params,
                "loglik": fitted.loglik,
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
