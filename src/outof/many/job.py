"""All that is computed for one batch of outcomes, once the prior is known."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.data.counts.matrix import impossible
from outof.families import Family
from outof.formula.columns import spread
from outof.many.dispersion import DispersionModel
from outof.many.kernel.loops import OutcomeBatch, OutcomeTests, test
from outof.many.plan import AnalysisPlan, Hypothesis
from outof.many.sharing import SharedPriors
from outof.many.variability import compare_variability

ResultArrays = dict[str, NDArray[Any]]  # each array has a row an outcome

FLAGS = {
    "impossible_counts": "a count is negative, fractional or too large, so there is no test",
    "no_trials": "no sample has any trials, so there is no test",
    "all_zero": "every count is 0, so there is no test",
    "all_n": "every count equals its n, so there is no test",
    "not_converged": "the fit failed, so there is no test",
    "not_estimable": "the samples that have data cannot show the effect, so there is no test",
    "separation": "a group has no successes (or no failures), so an estimate is infinite. "
    "The p-value and the finite limit hold",
    "single_sample": "a group has fewer than two samples with trials, so the test leans on other outcomes",
    "missing_values": "a sample's count is missing, and that sample was left out for that outcome",
}
_ROWS_IN_A_BATCH = 30_000  # outcomes times samples: about 0.2 s of the plainest design
_PRODUCTS_IN_A_ROW = 50  # entries of the information that take as long as a row's likelihood
_RANDOM_COST = 10  # a random intercept gives the grid about this many times the nodes


def screen_counts(
    successes: FloatArray, trials: FloatArray, max_trials: float
) -> tuple[OutcomeBatch, BoolArray, ResultArrays]:
    """The outcomes that can be fitted, which they are, and the flags that the counts alone give."""
    missing = np.isnan(successes) | np.isnan(trials)
    bad = np.asarray(impossible(successes, trials, max_trials).any(axis=1))
    y, n = (np.where(missing | bad[:, None], 0.0, part) for part in (successes, trials))
    hits, total = y.sum(axis=1), n.sum(axis=1)
    usable = (hits > 0) & (hits < total)
    found = {
        "impossible_counts": bad,
        "no_trials": (total == 0) & ~bad,
        "all_zero": (hits == 0) & (total > 0),
        "all_n": (hits == total) & (total > 0),
        "missing_values": (missing & (trials != 0)).any(axis=1),
        "n_samples": (n > 0).sum(axis=1),
    }
    return OutcomeBatch.of(y[usable], n[usable]), usable, found


def batch_size(plan: AnalysisPlan, dispersion: DispersionModel) -> int:
    """Outcomes that take a fraction of a second."""
    samples, columns = plan.main.model.matrix.shape
    cost = samples * (1 + columns**2 / _PRODUCTS_IN_A_ROW) * (1 + len(plan.contrasts))
    cost *= _RANDOM_COST if plan.main.model.random else 1
    return max(int(_ROWS_IN_A_BATCH / cost / dispersion.cost), 1)


@dataclass(frozen=True)
class FittingJob:
    plan: AnalysisPlan
    family: Family
    dispersion: DispersionModel
    shared: SharedPriors
    level: float
    variability: bool

    def __call__(self, successes: FloatArray, trials: FloatArray, start: int) -> ResultArrays:
        batch, usable, found = screen_counts(successes, trials, self.family.max_trials)
        fitted = self._fit(batch, start + np.flatnonzero(usable))
        found |= {
            name: spread(values, usable, False if name in FLAGS else np.nan)
            for name, values in fitted.items()
        }
        found["fitted"][found["all_zero"]], found["fitted"][found["all_n"]] = 0.0, 1.0
        flags = sum(found.pop(name).astype(np.int16) << bit for bit, name in enumerate(FLAGS))
        return found | {"flags": np.asarray(flags)}

    def test(
        self, hypothesis: Hypothesis, batch: OutcomeBatch, positions: IntArray, null: FloatArray | None = None
    ) -> OutcomeTests:
        """A test that the contrasts are zero, with limits; or that they equal `null`, with none."""
        model, to_contrasts = hypothesis.model, hypothesis.to_contrasts
        held = None if null is None else np.linalg.solve(to_contrasts, null).astype(float)
        priors = self.shared.priors(positions, batch.variance)
        tail_area = (1 - self.level) / 2 if null is None else 0.0
        tests = test(model, batch, self.dispersion.make_rows(), priors, null=held, tail_area=tail_area)
        scale = to_contrasts[0, 0]  # there are estimates and limits only for a single contrast
        return tests._replace(
            estimate=scale * tests.estimate, lower=scale * tests.lower, upper=scale * tests.upper
        )

    def _fit(self, batch: OutcomeBatch, positions: IntArray) -> ResultArrays:
        plan = self.plan
        model, main = plan.main.model, self.test(plan.main, batch, positions)
        failed, columns = np.isnan(main.theta), model.matrix.shape[1]
        failed |= (
            (model.n_tested == 1) & ~np.isnan(main.p_value) & (np.isnan(main.lower) | np.isnan(main.upper))
        )
        found = {
            "test": np.where(failed[:, None], np.nan, _reported(main)),
            "effects": main.coefficients[:, columns - model.n_tested : columns] @ plan.main.to_contrasts.T,
            "dispersion": self.dispersion.reported(main.theta, batch.variance),
            "mean": batch.mean,
            "fitted": np.where(failed[:, None], np.nan, self._proportions(main.coefficients)),
            "not_converged": failed,
            "not_estimable": np.isnan(main.p_value) & ~failed,
            "separation": np.isinf(main.estimate),
            "single_sample": np.zeros(len(failed), bool),
        }
        if model.random:
            found["block_sd"] = main.block_sd
        if plan.contrasts:
            tests = [_reported(self.test(hypothesis, batch, positions)) for hypothesis in plan.contrasts]
            found["contrasts"] = np.stack(tests, axis=1)
            found["separation"] = np.isinf(found["contrasts"][..., 0]).any(axis=1)
        if plan.settings.values is None:
            self._mark_groups(batch, found)
        if self.variability:
            groups = plan.settings.of_samples.astype(np.intp)
            compared = compare_variability(model, groups, batch, self.dispersion.make_rows())
            found["variability"] = np.column_stack(compared)
        return found

    def _proportions(self, coefficients: FloatArray) -> FloatArray:
        """The mean over the samples of the proportion that each would have at each setting."""
        model = self.plan.main.model
        columns = model.matrix.shape[1]
        shared = model.offset + (coefficients[:, columns + model.blocks] if model.n_blocks else 0.0)
        logits = (coefficients[:, :columns] @ matrix.T + shared for matrix in self.plan.matrices)
        return np.column_stack([special.expit(logit).mean(axis=1) for logit in logits])

    def _mark_groups(self, batch: OutcomeBatch, found: ResultArrays) -> None:
        settings = self.plan.settings
        members = (settings.of_samples[:, None] == np.arange(len(settings.labels))).astype(float)
        hits, total = batch.successes @ members, batch.trials @ members
        with np.errstate(invalid="ignore"):  # a group with no trials has no proportion
            found["fitted"] = np.where((hits == 0) | (hits == total), hits / total, found["fitted"])
        if self.plan.n_tested > 1:
            found["separation"] |= (((hits == 0) | (hits == total)) & (total > 0)).any(axis=1)
        found["single_sample"] = ((batch.trials > 0) @ members < 2).any(axis=1) & ~found["not_estimable"]


def _reported(tests: OutcomeTests) -> FloatArray:
    return np.column_stack([tests.estimate, tests.lower, tests.upper, tests.p_value])
