"""One predictor's coefficients with their priors, in a basis that suits both.

Every prior is reached from a normal one. Among the hyperparameters, a normal score is carried to the prior's
own quantile. In the latent field, which must be normal, a t is a normal with a random precision.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from outof.arrays import BoolArray, Counts, FloatArray
from outof.basis import orthogonalise
from outof.errors import OutofError
from outof.formula import Part
from outof.posterior.marginals.quantiles import Marginals, of_normals
from outof.posterior.priors.scores import coefficient_at
from outof.posterior.priors.stated import INTERCEPT, StatedPriors, nearest_normal
from outof.priors import Fixed, Flat, Normal, Prior, StudentT


@dataclass(frozen=True)
class NonNormal:
    """A prior that is not normal, beside the normal that stands in for it."""

    prior: Prior
    stand_in: Normal
    score: FloatArray  # times the working coefficients, it is standard under the stand-in
    move: FloatArray  # of the working coefficients, for a change of 1 in that score alone


@dataclass(frozen=True)
class CoefficientPrior:
    """The user's coefficients are `origin + transform @ working`, and `roots @ working` is standard."""

    stated: StatedPriors
    origin: FloatArray  # the prior's means; where it is flat, a rough value to measure from
    transform: FloatArray  # (the user's, working), zero in the rows of fixed ones
    roots: FloatArray  # (priors that are not fixed, working), zero in the rows of flat ones
    log_constant: float  # of the prior's density in the working coefficients, times (2π)^(count/2)
    sds: FloatArray  # of the user's coefficients under the prior; inf where it is flat
    non_normal: dict[int, NonNormal]  # by the row of `roots`

    @property
    def size(self) -> int:
        return int(self.transform.shape[1])

    @property
    def flat(self) -> BoolArray:
        return np.isinf(self.sds)

    @property
    def precision(self) -> FloatArray:
        return self.roots.T @ self.roots

    @property
    def described(self) -> dict[str, str]:
        """Its lines in the table of priors."""
        return dict(zip(self.stated.labels, self.stated.texts, strict=True))

    def of_coefficient(self, column: int) -> Normal | StudentT:
        """The marginal prior of a coefficient that is neither flat nor fixed, or else its stand-in's."""
        prior = self.stated.priors[column]
        if isinstance(prior, StudentT):
            return replace(prior, mean=float(self.origin[column]))
        return Normal(float(self.origin[column]), float(self.sds[column]))

    def marginal(self, column: int) -> Marginals:
        """The same as quantiles."""
        return of_normals(np.zeros(1), np.ones(1)).transformed(
            partial(coefficient_at, self.of_coefficient(column))
        )

    def warped(self, working: FloatArray) -> FloatArray:
        """Working coefficients with the stated priors, from those with the stand-ins, along the last axis."""
        warped = working
        for each in self.non_normal.values():
            scores = working @ each.score
            wanted = (coefficient_at(each.prior, scores) - each.stand_in.mean) / each.stand_in.sd
            warped = warped + np.multiply.outer(wanted - scores, each.move)
        return warped


def coefficient_prior(stated: StatedPriors, part: Part, counts: Counts, start: float) -> CoefficientPrior:
    """`start` is a rough value of the predictor, from which a flat intercept is measured."""
    means, sds = np.reshape([_mean_and_sd(prior) for prior in stated.priors], (-1, 2)).T
    flat, free, mixing = np.isinf(sds), sds > 0, stated.mixing
    means[flat & (np.array(part.names, object) == INTERCEPT)] = start
    weights = counts.frequencies
    stacked = np.vstack([part.matrix @ mixing[:, free] * np.sqrt(weights)[:, None], np.diag(1 / sds[free])])
    basis = orthogonalise(stacked * np.sqrt(len(stacked) / (weights.sum() + free.sum())))
    if not basis.kept.all():
        name = np.array(part.names)[free][~basis.kept][0]
        raise OutofError(
            f"The posterior is improper: {name} repeats other columns, and their priors are flat "
            "or nearly so. Remove it, or give it a narrower Normal prior."
        )
    roots, moves = basis.transform / sds[free, None], np.linalg.inv(basis.transform).T
    log_constant = np.linalg.slogdet(basis.transform)[1] - np.log(sds[free & ~flat]).sum()
    return CoefficientPrior(
        stated=stated,
        origin=stated.origin + mixing @ means,
        transform=mixing[:, free] @ basis.transform,
        roots=roots,
        log_constant=float(log_constant + flat.sum() * np.log(2 * np.pi) / 2),
        sds=np.where(flat, np.inf, np.linalg.norm(mixing[:, ~flat] * sds[~flat], axis=1)),
        non_normal={
            row: NonNormal(prior, Normal(means[column], sds[column]), roots[row], sds[column] * moves[row])
            for row, column in enumerate(np.flatnonzero(free))
            if not isinstance(prior := stated.priors[column], Normal | Flat)
        },
    )


def _mean_and_sd(prior: Prior) -> tuple[float, float]:
    """Of the normal that it is, or that stands in for it."""
    if isinstance(prior, Fixed):
        return prior.value, 0.0
    if isinstance(prior, Flat):
        return 0.0, np.inf
    if isinstance(prior, StudentT):
        return prior.mean, prior.scale
    normal = prior if isinstance(prior, Normal) else nearest_normal(prior)
    return normal.mean, normal.sd
