"""From the scale of the logits back to proportions: their means, differences and dispersion."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from outof.arrays import FloatArray
from outof.families import Family
from outof.many.method.lazy import cached_property
from outof.many.method.limits import Tests, critical_values
from outof.many.method.moderated import Estimates

_MATCHING_STEPS = 3  # of the mean proportion; the first is exact where the samples have one mean
_DISPERSION_STEPS = 5  # of the family's variance; the first is exact for the beta-binomial
_SLIGHT = 0.1  # of the binomial variance; where the residuals are smaller, their shape says nothing
_NO_COUNT = 1e-4  # keeps a perfect fit where it is
_WIDEST_MARGIN = 30.0  # in logits
_TINY = 1e-100


@dataclass(frozen=True)
class Proportions:
    """The robust fit follows the typical sample. So its logits all move by what makes the mean of the fitted
    proportions equal that of the samples.
    """

    main: Estimates
    matrices: FloatArray  # (settings, samples, columns): the design, were every sample at that setting

    @cached_property
    def _observed(self) -> FloatArray:
        return self.main.batch.successes / np.maximum(self.main.batch.trials, 1)

    @cached_property
    def _matched(self) -> tuple[FloatArray, FloatArray]:
        """The offset with that move, and the samples' fitted proportions."""
        batch, design, observed = self.main.batch, self.main.hypothesis.design, self._observed
        per_trial = np.exp(np.nan_to_num(self.main.fit.theta)) * batch.mean * (1 - batch.mean)
        weights = batch.trials / (1 + batch.trials * per_trial[:, None])
        hits, misses = weights * observed, weights * (1 - observed)
        logits, offset = self.main.coefficients @ design.matrix.T, design.offset
        for _ in range(_MATCHING_STEPS):
            fitted = _expit(logits + offset)
            too_few, too_many = np.einsum("os,os->o", hits, 1 - fitted), np.einsum("os,os->o", misses, fitted)
            offset = offset + np.log((too_few + _NO_COUNT) / (too_many + _NO_COUNT))[:, None]
        return offset, _expit(logits + offset)

    def _at(self, setting: int, coefficients: FloatArray) -> FloatArray:
        return _expit(coefficients @ self.matrices[setting].T + self._matched[0])

    def at_settings(self) -> FloatArray:
        """The mean over the samples of the proportion that each would have at each setting."""
        settings = range(len(self.matrices))
        return np.column_stack(
            [self._at(setting, self.main.coefficients).mean(axis=1) for setting in settings]
        )

    def difference(
        self, estimates: Estimates, tests: Tests, pair: tuple[int, int], fitted: FloatArray, level: float
    ) -> FloatArray:
        """The second setting's proportion less the first's, and its limits.

        Each limit joins two independent margins, as in Zou and Donner (2008): that of the log odds ratio, and
        that of the two groups' common level. So it passes 0 when the odds ratio's limit passes 1.
        """
        evidence, hypothesis = estimates.evidence, estimates.hypothesis
        rotation = hypothesis.design.matrix.T @ self.main.hypothesis.design.matrix / self.matrices.shape[1]
        margin = np.exp(
            np.minimum(critical_values(evidence.df, (1 - level) / 2) * evidence.error_of_mean, _WIDEST_MARGIN)
        )[:, None]
        found = [fitted[:, pair[1]] - fitted[:, pair[0]]]
        for side, limit in ((-1, tests.lower), (1, tests.upper)):
            move = np.where(
                np.isfinite(limit), limit / hypothesis.to_contrasts[0, 0] - estimates.tested[:, 0], 0
            )
            coefficients = (estimates.coefficients + evidence.direction * move[:, None]) @ rotation
            first, second = (self._at(setting, coefficients) for setting in pair)
            middle = (second - first).mean(axis=1)
            others = [
                (_times_odds(second, by) - _times_odds(first, by)).mean(axis=1) for by in (margin, 1 / margin)
            ]
            extra = np.maximum(np.maximum(*(side * (other - middle) for other in others)), 0)
            found.append(np.clip(found[0] + side * np.hypot(middle - found[0], extra), -1, 1))
        return np.column_stack(found)

    def dispersion(self, family: Family) -> FloatArray:
        """The family's parameter that gives the counts' variance, once the scores' has been moderated."""
        batch, evidence, fitted = self.main.batch, self.main.evidence, self._matched[1]
        regression, squares = evidence.regression, batch.trials * (self._observed - fitted) ** 2
        pearson = batch.average(squares) / (batch.average(fitted * (1 - fitted)) + _TINY)
        scores = batch.average(regression.weights * self.main.marginal_residuals**2)
        moderated = evidence.average(evidence.variances)
        wanted = asked = moderated * (pearson + _SLIGHT) / (scores + _SLIGHT * regression.sampling)
        trials, logit = batch.depth.round(), special.logit(batch.mean)
        for _ in range(_DISPERSION_STEPS):
            parameter = family.parameter_for(asked, trials)
            coordinates = np.array([logit, np.log(parameter) if family.log_dispersion else parameter])
            variance = family.moments(trials, coordinates).variance
            asked = asked * wanted * trials * batch.mean * (1 - batch.mean) / variance
        return family.dispersions["log"].scale.inverse(np.log(parameter))


def _expit(logits: FloatArray) -> FloatArray:
    """Several times as fast as SciPy's."""
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-logits)))


def _times_odds(proportions: FloatArray, factor: FloatArray) -> FloatArray:
    return np.asarray(proportions * factor / (1 - proportions + proportions * factor))
