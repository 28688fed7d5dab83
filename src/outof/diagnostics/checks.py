"""Runs every check of a fit, and gathers the verdicts in a table."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from outof.arrays import FloatArray
from outof.diagnostics import influence, spread
from outof.diagnostics.autocorrelation import autocorrelation
from outof.diagnostics.basis_size import basis_size
from outof.diagnostics.curvature import curvature
from outof.diagnostics.explained import explained
from outof.diagnostics.moments import Evidence
from outof.diagnostics.residuals import quantile_residuals
from outof.diagnostics.verdict import Verdict
from outof.inference.fitted import Fitted
from outof.inference.linearised import linearised, linearised_as_tested
from outof.options import Options
from outof.terms import RandomDesign

Check = Callable[[Evidence], Verdict]

_OF_THE_DISTRIBUTION: dict[str, Check] = {
    "dispersion": spread.dispersion,
    "dispersion_by_group": spread.dispersion_by_group,
    "spread_by_mean": spread.spread_by_mean,
    "spread_by_trials": spread.spread_by_trials,
    "zeros": spread.zeros,
    "full_counts": spread.full_counts,
    "outliers": influence.outliers,
}
_OF_THE_MEAN: dict[str, Check] = {
    "curvature": curvature,
    "influential_rows": influence.influential_rows,
    "influential_groups": influence.influential_groups,
    "few_groups": influence.few_groups,
}


@dataclass(frozen=True)
class Checked:
    verdicts: dict[str, Verdict]
    predictors: FloatArray  # given one draw of the random effects
    residuals: FloatArray  # randomised quantile residuals at those

    def table(self) -> pd.DataFrame:
        verdicts = self.verdicts.values()
        tests = sum(not np.isnan(verdict.p_value) for verdict in verdicts)
        rows = [
            (verdict.status(tests), verdict.estimate, verdict.p_value, verdict.sentence)
            for verdict in verdicts
        ]
        index = pd.Index(list(self.verdicts), name="check")
        return pd.DataFrame(rows, index, ["status", "estimate", "p_value", "verdict"])


def _why_no_distribution(options: Options) -> Verdict | None:
    if argument := options.robust_argument:
        return Verdict(f"Robust errors do not rest on the distribution. To check it, fit without {argument}.")
    if options.is_quasi:
        return Verdict('The quasi-binomial states no distribution to check. family="betabinomial" does.')
    return None


def check_fit(fitted: Fitted, rng: np.random.Generator, time: RandomDesign | None = None) -> Checked:
    verdicts, skipped = {}, _why_no_distribution(fitted.options)
    predictors = fitted.estimates.predictors
    if not fitted.estimates.converged:
        sentence = "The fit did not converge, so no check can be trusted. Simplify the model."
        verdicts["convergence"] = Verdict(sentence, caution=True)
    with np.errstate(all="ignore"):  # rows at a limit have no variance
        if linear := linearised(fitted):
            evidence = Evidence.gather(fitted, linear, rng)
            tested = linearised_as_tested(fitted)
            as_tested = Evidence.gather(fitted, tested, rng) if tested else evidence
            for name, check in _OF_THE_DISTRIBUTION.items():
                verdicts[name] = skipped or check(as_tested)
            verdicts["autocorrelation"] = autocorrelation(evidence, time, rng)
            if linear.model.smooths:
                verdicts["basis_size"] = basis_size(as_tested)
            verdicts |= {name: check(evidence) for name, check in _OF_THE_MEAN.items()} | explained(evidence)
            predictors = evidence.draws.predictors[:, : predictors.shape[1]].copy()
        else:
            failed = Verdict("The likelihood cannot be evaluated at the estimates.")
            verdicts |= dict.fromkeys([*_OF_THE_DISTRIBUTION, "autocorrelation", *_OF_THE_MEAN], failed)
    residuals = quantile_residuals(fitted.likelihood, fitted.design.counts, predictors, rng)
    return Checked(verdicts, predictors, residuals / np.sqrt(fitted.estimates.scale or 1))
