"""One random term's standard deviations and correlations, with their priors."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from outof.arrays import FloatArray
from outof.engine.latent.field import Term
from outof.errors import OutofError
from outof.formula import RandomTerm
from outof.posterior.priors.choices import RESERVED, Choices
from outof.posterior.priors.scales import (
    ExponentialSd,
    GammaPrecision,
    NormalCorrelation,
    PartialCorrelation,
    Scale,
)
from outof.priors import LKJ, PC, Fixed, LogGamma, Normal
from outof.terms.walks import Walk

_SD = PC(3, 0.05)
_CORRELATION = Normal(0, precision=0.15)
_START = 0.5


@dataclass(frozen=True)
class Covariance:
    """Its methods take the term's own coordinates along the last axis."""

    name: str
    component: str
    term: RandomTerm
    held: Term
    scales: tuple[Scale | float, ...]  # the sds, then the correlations; a number is a fixed value
    described: dict[str, str]
    centred: bool  # whether the effects sum to zero

    @property
    def free(self) -> list[Scale]:
        return [scale for scale in self.scales if not isinstance(scale, float)]

    @property
    def slots(self) -> int:
        return self.held.structure.slots

    @property
    def labels(self) -> list[str]:
        """Of the sds, then of the correlations."""
        return _labels(self.name, self.term)

    def start(self) -> list[float]:
        values = np.append(_START * _units(self.held, self.term), np.zeros(len(self.scales) - self.slots))
        pairs = zip(self.scales, values, strict=True)
        return [scale.coordinate(value) for scale, value in pairs if not isinstance(scale, float)]

    def values(self, coordinates: FloatArray) -> FloatArray:
        """The sds and then the correlations, along the last axis."""
        values = self._scale_values(coordinates)
        if self.term.structure == "us" and self.slots > 2:
            root = self._correlation_root(values[..., self.slots :])
            values[..., self.slots :] = (root @ root.mT)[..., *np.triu_indices(self.slots, 1)]
        return values

    def theta(self, coordinates: FloatArray) -> FloatArray:
        """The engine's parameters."""
        values, kind, structure = self._scale_values(coordinates), self.term.structure, self.held.structure
        sds, correlations = values[: self.slots], values[self.slots :]
        if kind == "us" and self.slots > 1:
            root = np.linalg.solve(self.held.transform, sds[:, None] * self._correlation_root(correlations))
            upper = np.linalg.qr(root.T).R
            return np.asarray((upper.T * np.copysign(1, upper.diagonal()))[np.tri(self.slots, dtype=bool)])
        sds = sds / self.held.transform.diagonal()
        if isinstance(structure, Walk):
            return np.asarray(np.hypot(sds, structure.least_sd))
        if kind == "cs":
            return np.append(
                np.sqrt(sds), np.arcsin(np.sqrt((1 + (self.slots - 1) * correlations) / self.slots))
            )
        return np.append(sds, np.arcsin(correlations))

    def log_prior(self, coordinates: FloatArray) -> float:
        value = float(sum(scale.log_density(own) for scale, own in zip(self.free, coordinates, strict=True)))
        if self.centred and self.term.structure == "ar1":
            # Conditioning on the sum divides the effects' density by that of their sum at zero.
            width = self.held.structure.width
            lags = np.arange(1, width)
            variance = 1 + 2 * (1 - lags / width) @ self._scale_values(coordinates)[1] ** lags
            value += self.held.levels * np.log(variance) / 2
        return value

    def _scale_values(self, coordinates: FloatArray) -> FloatArray:
        values, own = np.empty((*coordinates.shape[:-1], len(self.scales))), iter(coordinates.T)
        for index, scale in enumerate(self.scales):
            values[..., index] = scale if isinstance(scale, float) else scale.value(next(own))
        return values

    def _correlation_root(self, partial: FloatArray) -> FloatArray:
        """The Cholesky factor of the correlation matrix, from the partial correlations of a C-vine."""
        root = np.zeros((*partial.shape[:-1], self.slots, self.slots)) + np.eye(self.slots)
        for index, (first, second) in enumerate(combinations(range(self.slots), 2)):
            root[..., second, first] = partial[..., index] * root[..., second, second]
            root[..., second, second] *= np.sqrt(1 - partial[..., index] ** 2)
        return root


def covariance_of(
    name: str, component: str, term: RandomTerm, held: Term, choices: Choices, centred: bool
) -> Covariance:
    prefix = "" if component == "cond" else f"{component}:"
    keys = [name, prefix + term.group]
    chosen = [*_sd_scales(name, keys, term, held, choices), *_correlation_scales(name, keys, term, choices)]
    described = {label: text for _, label, text in chosen}
    return Covariance(name, component, term, held, tuple(own[0] for own in chosen), described, centred)


def _labels(name: str, term: RandomTerm) -> list[str]:
    if term.times is not None or len(term.names) == 1:
        return [name] * (1 + (term.structure == "ar1"))
    pairs = [f"{name}: {first}, {second}" for first, second in combinations(term.names, 2)]
    correlations = {"us": pairs, "cs": [name], "diag": []}[term.structure]
    return [*(f"{name}: {effect}" for effect in term.names), *correlations]


def _units(held: Term, term: RandomTerm) -> FloatArray:
    """The sd of each effect that typically moves the predictor by 1."""
    walk = held.structure
    if isinstance(walk, Walk) and not walk.scaled:
        return np.array([walk.typical_variance**-0.5])
    return np.asarray(np.sqrt((term.values != 0).sum(axis=0) / (term.values**2).sum(axis=0)))


def _sd_scales(
    name: str, keys: list[str], term: RandomTerm, held: Term, choices: Choices
) -> Iterator[tuple[Scale | float, str, str]]:
    for label, unit in zip(_labels(name, term), _units(held, term), strict=False):
        own = [
            prefix + key for key in (label, *keys) for prefix in ("sd:", "") if prefix + key not in RESERVED
        ]
        key, prior = choices.take([*own, "sd"], (PC, LogGamma, Fixed)) or ("", PC(_SD.u * unit, _SD.alpha))
        scale: Scale | float
        if isinstance(prior, Fixed):
            if not (scale := float(prior.value)) > 0:
                raise OutofError(f"{key!r} cannot be fixed at {prior.value:g}. Give an sd above 0.")
        else:
            assert isinstance(prior, PC | LogGamma)
            scale = ExponentialSd(prior) if isinstance(prior, PC) else GammaPrecision(prior)
        yield scale, f"SD for {label}", str(prior)


def _correlation_scales(
    name: str, keys: list[str], term: RandomTerm, choices: Choices
) -> Iterator[tuple[Scale | float, str, str]]:
    keys, width = [f"cor:{key}" for key in keys], len(term.names)
    if term.structure == "us" and width > 1:
        prior = (choices.take(keys, (LKJ, Fixed) if width == 2 else (LKJ,)) or ("", LKJ()))[1]
    elif term.structure in ("ar1", "cs"):
        width = width if term.structure == "cs" else 2
        prior = (choices.take(keys, (Normal, Fixed)) or ("", _CORRELATION))[1]
    else:
        return
    label = f"Rho for {name}"
    if isinstance(prior, LKJ):
        for first, _ in combinations(range(width), 2):
            yield PartialCorrelation(prior.shape + (width - 2 - first) / 2), label, str(prior)
    elif isinstance(prior, Normal):
        top = "1 + r" if width == 2 else f"1 + {width - 1}r"
        yield NormalCorrelation(prior, width), label, f"log(({top})/(1 - r)) ~ {prior}"
    elif isinstance(prior, Fixed):
        if not (least := -1 / (width - 1)) < prior.value < 1:
            raise OutofError(
                f"The correlation of {name} cannot be fixed at {prior.value:g}. "
                f"Give a value between {least:g} and 1."
            )
        yield float(prior.value), label, str(prior)
