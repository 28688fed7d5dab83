"""R² and the intraclass correlation, from the variance of the observed proportions."""

from collections.abc import Callable

import numpy as np
from scipy import special

from outof.arrays import FloatArray
from outof.diagnostics.moments import Evidence
from outof.diagnostics.verdict import Verdict
from outof.inference.delta import random_variance
from outof.normal import gauss_hermite

_NODES = 31
# The variance of the noise whose sign gives one trial's outcome.
_THRESHOLD_VARIANCES = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6}


def _over_random_effects(evidence: Evidence, scale: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The first two moments of each row's expected proportion."""
    fitted, likelihood = evidence.fitted, evidence.fitted.likelihood
    fixed, moments = evidence.linear.model.fixed(fitted.estimates.parameters), np.ones((2, len(scale)))
    factors: dict[str, Callable[[FloatArray], FloatArray]] = {
        "cond": likelihood.link.inverse,
        "zi": lambda logit: special.expit(-logit),
    }
    for name in filter(factors.__contains__, likelihood.components):
        part, own = fitted.part(name), np.zeros_like(moments)
        sd = np.sqrt(random_variance(fitted, name, part).value) if part.random else 0.0
        nodes, weights = gauss_hermite(_NODES if part.random else 1)
        for node, weight in zip(nodes, weights, strict=True):
            value = factors[name](fixed[likelihood.components.index(name)] + node * sd)
            value = np.minimum(value, 1) if likelihood.family.bounded else value
            own[0] += weight * value
            own[1] += weight * value**2
        moments *= own
    return (
        (moments[0], moments[1]) if likelihood.family.bounded else (moments[0] / scale, moments[1] / scale**2)
    )


def explained(evidence: Evidence) -> dict[str, Verdict]:
    """Fixed, random and residual variances are shares of their sum, as in Nakagawa and Schielzeth's R²."""
    fitted, counts = evidence.fitted, evidence.counts
    scale, shares = counts.denominators, counts.frequencies / counts.frequencies.sum()
    what = "counts" if np.isnan(counts.trials).any() else "proportions"
    mean, square = _over_random_effects(evidence, scale)
    fixed, random = shares @ (mean - shares @ mean) ** 2, max(shares @ (square - mean**2), 0)
    residual = shares @ (((counts.successes - evidence.mean) / scale) ** 2).mean(axis=0)
    if not 1e-20 < (total := fixed + random + residual) < np.inf:
        return {"r2": Verdict(f"The {what} have no variance to explain.")}
    marginal, conditional, icc = fixed / total, (fixed + random) / total, random / (total - fixed)
    found = {
        "r2": Verdict(f"The fixed effects explain {marginal:.0%} of the variance of the {what}.", marginal)
    }
    if evidence.linear.latent:
        found["r2_conditional"] = Verdict(
            f"With the random effects they explain {conditional:.0%}.", conditional
        )
        found["icc"] = Verdict(f"Groups account for {icc:.0%} of what the fixed effects leave.", icc)
    if (part := fitted.part("cond")).random and (
        noise := _THRESHOLD_VARIANCES.get(fitted.likelihood.link.name)
    ):
        between = shares @ random_variance(fitted, "cond", part).value
        latent = between / (between + noise)
        sentence = (
            f"For single trials on the {fitted.likelihood.link.name} scale, they account for {latent:.0%}."
        )
        found["icc_latent"] = Verdict(sentence, latent)
    return found
