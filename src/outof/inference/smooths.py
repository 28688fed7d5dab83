"""How much of the data a fit's smooths take up: their effective degrees of freedom, and their part in AIC."""

import numpy as np

from outof.arrays import FloatArray
from outof.engine.estimates import Estimates
from outof.estimands.curves import Curve
from outof.families import MEAN
from outof.inference.reference.distribution import owed_to
from outof.terms import Smooth


def effective_df(estimates: Estimates, curve: Curve) -> float:
    """Each fixed column counts as 1, unless it is aliased."""
    kept = estimates.bases[estimates.position(curve.term.component)].kept
    return int(kept[list(curve.recipe.columns)].sum()) + penalised_df(estimates, curve.term)


def penalised_df(estimates: Estimates, term: Smooth) -> float:
    """The trace of the hat matrix over its effects: what the data take from their prior variance."""
    if not estimates.latent:
        return np.nan
    covariance = _covariance(estimates, [term], estimates.position(term.component))
    return float(np.clip(1 - covariance.diagonal(), 0, 1).sum())


def gain_given_curves(estimates: Estimates) -> float:
    """The log-likelihood with the smooths at their fitted curves, less that with them integrated out.

    By Bayes's rule that is the log of their effects' posterior density at the mode, over their prior's.
    """
    if not (latent := estimates.latent):
        return np.nan
    smooths = estimates.model.smooths
    effects = np.concatenate([latent.mean[latent.field.index[term][0]] for term in smooths])
    covariance = _covariance(estimates, smooths, MEAN if estimates.reml else None)
    return float(effects @ effects - np.linalg.slogdet(covariance)[1]) / 2


def _covariance(estimates: Estimates, terms: list[Smooth], free: int | None) -> FloatArray:
    """Of their effects, given all the parameters but the coefficients of the predictor `free`."""
    latent, model = estimates.latent, estimates.model
    assert latent
    index = np.concatenate([latent.field.index[term][0] for term in terms])
    covariance = latent.factor.inverse_entries(*np.meshgrid(index, index))
    if free is None:
        return covariance
    is_held = np.ones(model.size, bool)
    is_held[model.spans[free]] = False
    slopes = estimates.mode_slopes[index] * ~is_held
    return np.asarray(
        covariance + slopes @ (estimates.covariance - owed_to(estimates.covariance, is_held)) @ slopes.T
    )
