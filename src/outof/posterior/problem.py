"""A design and its priors as a latent field, given a few hyperparameters.

The field holds the random effects and the mean's coefficients. The hyperparameters are the other
coefficients, unless those are many, and then the coordinates of each random term's covariance.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from outof.arrays import Counts, FloatArray, IntArray
from outof.engine.latent.constraints import ConstrainedField
from outof.engine.latent.field import Field, consecutive
from outof.engine.model import Model, Predictor, build_model
from outof.errors import OutofError
from outof.families import Likelihood
from outof.formula import Design, RandomTerm
from outof.posterior.priors.choices import Choices
from outof.posterior.priors.coefficients import Coefficients, coefficients_of
from outof.posterior.priors.scales import LOG_ROOT_TWO_PI
from outof.posterior.priors.variances import Covariance, covariance_of
from outof.priors import Prior
from outof.terms.grouped import STRUCTURES
from outof.terms.walks import Walk

MAX_HYPERPARAMETERS = 20
MAX_TIME_POINTS = 3_000
MAX_CONSTRAINTS = 200
_WALKS = {"rw1": 1, "rw2": 2}
_FEW_COEFFICIENTS, _MANY_COEFFICIENTS, _AMPLE_ROWS = 3, 10, 200


@dataclass(frozen=True)
class Conventions:
    """By a term's group: whether it sums to zero, and whether it is scaled. By default walks are both."""

    centred: Mapping[str, bool] = field(default_factory=dict)
    scaled: Mapping[str, bool] = field(default_factory=dict)

    def is_centred(self, term: RandomTerm) -> bool:
        return self.centred.get(term.group, term.structure in _WALKS)


@dataclass(frozen=True)
class Problem:
    design: Design
    model: Model  # a row with no response has weight 0 here
    coefficients: dict[str, Coefficients]
    covariances: tuple[Covariance, ...]
    latent: tuple[str, ...]  # the components whose coefficients are in the field

    @property
    def field(self) -> Field:
        assert self.model.field
        return self.model.field

    @property
    def likelihood(self) -> Likelihood:
        return self.model.likelihood

    @cached_property
    def owners(self) -> list[int]:
        """The predictors that the field adds to."""
        return sorted(set(self.field.owner.tolist()))

    @cached_property
    def weights(self) -> FloatArray:
        return self.model.counts.frequencies

    @cached_property
    def spans(self) -> list[slice]:
        """Where each covariance's coordinates stand among the hyperparameters."""
        return consecutive([self.model.theta.start, *(len(own.free) for own in self.covariances)])[1:]

    @property
    def size(self) -> int:
        return int(self.spans[-1].stop if self.spans else self.model.theta.start)

    def span(self, component: str) -> slice:
        """Where a component's coefficients stand: in the field's border, or among the hyperparameters."""
        if component not in self.latent:
            return self.model.spans[self.likelihood.components.index(component)]
        sizes = [self.coefficients[name].size for name in self.latent]
        return consecutive(sizes)[self.latent.index(component)]

    def parameters(self, hyper: FloatArray) -> FloatArray:
        """The engine's parameters."""
        thetas = [own.theta(hyper[span]) for own, span in zip(self.covariances, self.spans, strict=True)]
        return np.concatenate([hyper[: self.model.theta.start], *thetas])

    def log_prior(self, hyper: FloatArray) -> float:
        """With the constants that the engine leaves out of the border's prior."""
        value: FloatArray | float = sum(
            own.log_prior(hyper[span]) for own, span in zip(self.covariances, self.spans, strict=True)
        )
        for name, own in self.coefficients.items():
            value += own.log_constant
            if name not in self.latent:
                ours = hyper[self.span(name)]
                value -= ours @ own.precision @ ours / 2 + own.size * LOG_ROOT_TWO_PI
        return float(value)


def pose(
    design: Design, likelihood: Likelihood, priors: Mapping[str, Prior] | None, conventions: Conventions
) -> Problem:
    choices, counts = Choices(priors), _observed(design.counts)
    model = _random_model(replace(design, counts=counts), likelihood, conventions)
    level = np.average(likelihood.start(counts)[0] - design.parts["cond"].offset, weights=counts.frequencies)
    coefficients = {
        name: coefficients_of(name, part, likelihood, choices, level) for name, part in design.parts.items()
    }
    held = model.field.terms if model.field else ()
    covariances = tuple(
        covariance_of(name, component, term, own, choices, conventions.is_centred(term))
        for (name, component, term), own in zip(_named_terms(design), held, strict=True)
    )
    choices.check_all_used()
    predictors = tuple(
        Predictor(own.transform.T @ part.matrix.T, part.offset + part.matrix @ own.origin)
        for part, own in zip(design.parts.values(), coefficients.values(), strict=True)
    )
    latent = tuple(name for name, own in coefficients.items() if _is_latent(name, own.size, counts))
    model = replace(model, predictors=predictors).integrating(
        tuple(map(likelihood.components.index, latent)),
        block_diag(*(coefficients[name].precision for name in latent)),
    )
    if not model.field:
        raise OutofError("The mean has no coefficient or random effect to estimate. Add an intercept.")
    if sets := list(_centred_sets(model.field, covariances)):
        model = replace(model, field=ConstrainedField(model.field, sets))
    problem = Problem(design, model, coefficients, covariances, latent)
    if problem.size > MAX_HYPERPARAMETERS:
        raise OutofError(
            f"The model has {problem.size} hyperparameters, and the limit is {MAX_HYPERPARAMETERS}. "
            "Use (x || g) or cs() in place of a large unstructured term, or use outof.fit."
        )
    return problem


def _is_latent(component: str, size: int, counts: Counts) -> bool:
    """A dispersion that rests on few rows is too far from normal for the field."""
    ample = counts.frequencies.sum() >= _AMPLE_ROWS * size
    return component == "cond" or size > (_FEW_COEFFICIENTS if ample else _MANY_COEFFICIENTS)


def _observed(counts: Counts) -> Counts:
    missing = np.isnan(counts.successes)
    if not np.isnan(counts.trials).all():
        missing |= np.isnan(counts.trials)
    if missing.all():
        raise OutofError("The response is missing in every row, so there is nothing to fit. Check the data.")
    if not missing.any():
        return counts
    filled = np.where(missing, 0, counts.successes), np.where(missing, 1, counts.trials)
    return Counts(*filled, counts.frequencies * ~missing)


def _random_model(design: Design, likelihood: Likelihood, conventions: Conventions) -> Model:
    """Each walk has its own time points, and so a structure of its own."""
    structures, parts = dict(STRUCTURES), {}
    for component, part in design.parts.items():
        terms = list(part.random)
        for index, term in enumerate(terms):
            if term.structure in _WALKS:
                key = f"{component} {index}"
                structures[key] = partial(
                    Walk,
                    order=_WALKS[term.structure],
                    positions=_positions(term),
                    scaled=conventions.scaled.get(term.group, True),
                    centred=conventions.is_centred(term),
                )
                terms[index] = replace(term, structure=key)
        parts[component] = replace(part, matrix=part.matrix[:, :0], random=tuple(terms))
    return build_model(replace(design, parts=parts), likelihood, structures)[0]


def _positions(term: RandomTerm) -> FloatArray:
    """Numbers and dates keep their spacing; other time points are evenly spaced."""
    if len(term.names) > MAX_TIME_POINTS:
        raise OutofError(
            f"{term.structure}({term.group}) has {len(term.names):,} time points, and the limit is "
            f"{MAX_TIME_POINTS:,}. Round the variable."
        )
    labels = pd.Series(term.names)
    positions = pd.to_numeric(labels, errors="coerce").to_numpy(float)
    if np.isnan(positions).any():
        dates = pd.to_datetime(labels, errors="coerce", format="ISO8601", utc=True)
        positions = ((dates - dates.min()) / pd.Timedelta(days=1)).to_numpy(float)
    gaps = np.diff(positions)
    if not (gaps > 0).all():
        return np.arange(len(labels), dtype=float)
    if term.structure == "rw2" and gaps.min() < gaps.sum() / (1.01 * MAX_TIME_POINTS):
        first, second = labels[gaps.argmin() :][:2]
        raise OutofError(
            f"In rw2({term.group}), {first} and {second} are closer than 1/{MAX_TIME_POINTS:,} of the range, "
            "which the walk cannot resolve. Round the variable."
        )
    return np.asarray(positions)


def _named_terms(design: Design) -> Iterator[tuple[str, str, RandomTerm]]:
    """A term goes by its group; a second on the same group adds what sets it apart."""
    taken: list[str] = []
    for component, part in design.parts.items():
        for term in part.random:
            name = term.group if component == "cond" else f"{component}:{term.group}"
            if name in taken:
                name += f": {term.structure if term.times is not None else term.names[0]}"
            taken.append(name + "'" * taken.count(name))
            yield taken[-1], component, term


def _centred_sets(field: Field, covariances: tuple[Covariance, ...]) -> Iterator[IntArray]:
    for own, index in zip(covariances, field.index, strict=True):
        if own.centred and own.term.times is not None and len(index) > MAX_CONSTRAINTS:
            raise OutofError(
                f"{own.name} has {len(index):,} walks, and the limit is {MAX_CONSTRAINTS}. Use ar1()."
            )
        if own.centred:
            yield from index.T if own.term.times is None else index
