"""One predictor's coefficients with their priors, in a basis that suits both."""

from dataclasses import dataclass

import numpy as np

from outof.arrays import BoolArray, FloatArray
from outof.basis import orthogonalise
from outof.errors import OutofError
from outof.families import Component
from outof.formula import Part
from outof.posterior.priors.given import GivenPriors
from outof.priors import Fixed, Flat, Normal, Prior

INTERCEPT = "(Intercept)"
_DEFAULT_SLOPE = Normal(0, precision=0.001)  # INLA's


@dataclass(frozen=True)
class CoefficientPrior:
    """The user's coefficients are `origin + transform @ working`, and working ~ Normal(0, precision⁻¹)."""

    origin: FloatArray  # the prior's means; where it is flat, a rough value to measure from
    transform: FloatArray  # (the user's, working), zero in the rows of fixed ones
    precision: FloatArray
    log_constant: float  # of the prior's density in the working coefficients, times (2π)^(count/2)
    flat: BoolArray
    sds: FloatArray  # of the user's coefficients under the prior; inf where it is flat
    described: dict[str, str]  # its lines in the table of priors

    @property
    def size(self) -> int:
        return int(self.transform.shape[1])


def coefficient_prior(component: Component, part: Part, given: GivenPriors, start: float) -> CoefficientPrior:
    """`start` is a rough value of the predictor, from which a flat intercept is measured."""
    if component.name == "cond":
        priors, described = _mean_priors(component, part, given)
        stated = np.eye(len(priors))
    else:
        priors, described, stated = _other_priors(component, part, given)
    # The priors are independent in `stated @ coefficients`.
    means = np.array([getattr(prior, "mean", getattr(prior, "value", 0.0)) for prior in priors], float)
    sds = np.array([np.inf if prior == Flat() else getattr(prior, "sd", 0.0) for prior in priors], float)
    flat, free, unstated = np.isinf(sds), sds > 0, np.linalg.inv(stated)
    means[flat & (np.array(part.names, object) == INTERCEPT)] = start
    roots = np.diag(1 / sds[free])
    basis = orthogonalise(np.vstack([part.matrix @ unstated[:, free], roots]))
    if not basis.kept.all():
        name = np.array(part.names)[free][~basis.kept][0]
        raise OutofError(
            f"The posterior is improper: {name} repeats other columns, and their priors are flat "
            "or nearly so. Remove it, or give it a narrower Normal prior."
        )
    roots = roots @ basis.transform
    log_constant = np.linalg.slogdet(basis.transform)[1] - np.log(sds[free & ~flat]).sum()
    return CoefficientPrior(
        origin=unstated @ means,
        transform=unstated[:, free] @ basis.transform,
        precision=roots.T @ roots,
        log_constant=float(log_constant + flat.sum() * np.log(2 * np.pi) / 2),
        flat=flat,
        sds=sds if component.name == "cond" else np.linalg.norm(unstated * sds, axis=1),
        described=described,
    )


def _column_keys(part: Part, column: int) -> list[str]:
    """The names by which a user may give a column's prior, the most specific first."""
    return [part.names[column], *(term.label for term in part.terms if column in term.columns)]


def _mean_priors(component: Component, part: Part, given: GivenPriors) -> tuple[list[Prior], dict[str, str]]:
    priors = []
    for column, name in enumerate(part.names):
        general, default = ("intercept", component.prior) if name == INTERCEPT else ("fixed", _DEFAULT_SLOPE)
        keys = given.spellings("coef:", _column_keys(part, column))
        found = given.take([*keys, general], (Normal, Flat, Fixed))
        priors.append(found[1] if found else default)
    return priors, {name: str(prior) for name, prior in zip(part.names, priors, strict=True)}


def _other_priors(
    component: Component, part: Part, given: GivenPriors
) -> tuple[list[Prior], dict[str, str], FloatArray]:
    """The priors of a dispersion's or the zeros' coefficients, their text, and what each is a prior of.

    The level's prior holds at the numeric covariates' means, and a slope's default is for one sd.
    """
    key, default, matrix = component.prior_key, component.prior, part.matrix
    assert isinstance(default, Normal)
    indicators = ((matrix == 0) | (matrix == 1)).all(axis=0)
    levels = _level_columns(part, indicators)
    priors: list[Prior] = []
    described, stated = {}, np.eye(len(part.names))
    for column, name in enumerate(part.names):
        keys = [f"{component.name}:{label}" for label in _column_keys(part, column)]
        general = key if levels[column] else f"{component.name}:fixed"
        unit = 1.0 if indicators[column] else matrix[:, column].std() or abs(matrix[0, column])
        fallback = (general, default if levels[column] else Normal(0, default.sd / unit))
        used, prior = given.take([*keys, general], (Normal, Fixed)) or fallback
        if used != key:
            described[f"{component.name} {name}"] = str(prior)
            priors.append(prior)
            continue
        label = key if isinstance(prior, Fixed) else component.prior_title
        described[label + ("" if name == INTERCEPT else f", {name}")] = str(prior)
        stated[column, ~indicators] = matrix[:, ~indicators].mean(axis=0)
        priors.append(_on_predictor(prior, component))
    return priors, described, stated


def _level_columns(part: Part, indicators: BoolArray) -> BoolArray:
    """The intercept, or else the indicators of a factor that stands in for it."""
    levels = np.array([name == INTERCEPT for name in part.names], bool)
    for term in part.terms:
        columns = list(term.columns)
        is_partition = indicators[columns].all() and (part.matrix[:, columns].sum(axis=1) == 1).all()
        if is_partition and not levels.any():
            levels[columns] = True
    return levels


def _on_predictor(prior: Prior, component: Component) -> Prior:
    """A Normal is of logit ρ, where the predictor is its negative; a fixed value is of ρ itself."""
    if isinstance(prior, Normal):
        return prior if component.scale.rising else Normal(-prior.mean, prior.sd)
    assert isinstance(prior, Fixed)
    low, high = component.scale.domain
    if not low < prior.value < high:
        wanted = f"above {low:g}" if np.isinf(high) else f"between {low:g} and {high:g}"
        raise OutofError(
            f"{component.prior_key!r} cannot be fixed at {prior.value:g}. Give a value {wanted}."
        )
    return Fixed(float(component.scale.forward(np.asarray(prior.value, float))))
