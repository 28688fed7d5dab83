"""`Posterior`, the result of `outof.bayes` and `outof.inla`."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from outof.api.results.model_result import ModelResult
from outof.errors import OutofWarning
from outof.options import Options
from outof.posterior import exports
from outof.posterior.bayesian_model import Conventions, build_bayesian_model
from outof.posterior.evaluator import PosteriorEvaluator
from outof.posterior.flags import find_flags
from outof.posterior.hyperparameters.named import PRECISION
from outof.posterior.joint import JointPosterior
from outof.posterior.marginals.tables import Densities, diverges, on_input_rows, summary_table
from outof.posterior.reported import ReportedQuantities
from outof.priors import Prior
from outof.report.text.posterior import posterior_summary
from outof.report.text.summary import Summary
from outof.validation import check_count, generator

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from outof.report.html.pages import Report


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(ModelResult):
    """A posterior distribution. `print` it for the summary. Whatever is costly is computed on first use.

    Each `summary_*` table has the columns `mean, sd, 0.025quant, 0.5quant, 0.975quant, mode`, and each
    `marginals_*` maps the same rows to densities, as tables of `x, y`.
    """

    _SIMULATED_EFFECTS = "estimated"

    options: Options
    joint: JointPosterior
    given_priors: Mapping[str, Prior]

    @classmethod
    def of(
        cls, options: Options, data: Any, priors: Mapping[str, Prior] | None, conventions: Conventions
    ) -> "Posterior":
        """Integrate, and warn of each flag."""
        options, design = options.with_design(data, keep_missing_response=True)
        joint = JointPosterior.of(build_bayesian_model(design, options.likelihood(), priors, conventions))
        posterior = cls(options, joint, dict(priors or {}))
        for flag, sentence in posterior.flags.items():
            warnings.warn(f"{flag}: {sentence}", OutofWarning, stacklevel=3)
        return posterior

    def __reduce__(self) -> tuple[type["Posterior"], tuple[Any, ...]]:
        return Posterior, (self.options, self.joint, self.given_priors)

    @cached_property
    def reported(self) -> ReportedQuantities:
        """The marginals behind the tables."""
        return ReportedQuantities(self.joint)

    @property
    def converged(self) -> bool:
        return "not_converged" not in self.flags

    @cached_property
    def flags(self) -> dict[str, str]:
        """One sentence for each thing that a reader should know. Empty for an ordinary posterior."""
        return find_flags(self.joint)

    @property
    def priors(self) -> pd.Series:
        """The priors that were used, in words."""
        return self.reported.priors()

    def summary(self, level: float = 0.95) -> Summary:
        return posterior_summary(self.options, self.reported, self.flags, level)

    @property
    def summary_fixed(self) -> pd.DataFrame:
        return summary_table(self.reported.fixed, list(self.reported.fixed_names))

    @property
    def summary_hyperpar(self) -> pd.DataFrame:
        """INLA's rows, then `SD for <id>`. A precision whose sd may be zero has an infinite mean."""
        table = summary_table(self.reported.hyper, self.reported.hyper_names)
        precisions = np.array([name.startswith(PRECISION) for name in table.index], bool)
        for power, column in enumerate(("mean", "sd"), 1):
            table.loc[precisions & diverges(self.reported.hyper, power), column] = np.inf
        return table

    @property
    def summary_random(self) -> dict[str, pd.DataFrame]:
        """A table for each random term, led by `ID`, and by `term` or `group` if an ID has several rows."""
        return {name: labels.join(summary_table(own)) for name, (labels, own) in self.reported.random.items()}

    @property
    def summary_linear_predictor(self) -> pd.DataFrame:
        return on_input_rows(summary_table(self.reported.predictor), self.joint.bayesian.design)

    @property
    def summary_fitted_values(self) -> pd.DataFrame:
        """Each row's probability, before any extra zeros, whether or not its response is missing."""
        return on_input_rows(summary_table(self.reported.fitted), self.joint.bayesian.design)

    @property
    def marginals_fixed(self) -> Densities:
        return Densities(self.reported.fixed, self.reported.fixed_names)

    @property
    def marginals_hyperpar(self) -> Densities:
        return Densities(self.reported.hyper, self.reported.hyper_names)

    @cached_property
    def marginals_random(self) -> dict[str, Densities]:
        """By term, and then by ID, or by the pair of labels where an ID has several rows."""
        return {
            name: Densities(own, labels.set_index(list(labels)).index)
            for name, (labels, own) in self.reported.random.items()
        }

    @cached_property
    def marginals_linear_predictor(self) -> Densities:
        return Densities(self.reported.predictor, self.reported.row_names)

    @cached_property
    def marginals_fitted_values(self) -> Densities:
        return Densities(self.reported.fitted, self.reported.row_names)

    def criteria(self) -> pd.Series:
        """`mlik` (the log marginal likelihood), `dic`, `waic`, and `log_cpo`, summed over the rows."""
        return self.reported.criteria.table()

    @property
    def mlik(self) -> float:
        """The log marginal likelihood. A flat prior counts as density 1."""
        return self.reported.criteria.log_marginal_likelihood

    @property
    def dic(self) -> dict[str, float]:
        return dict(zip(("dic", "p_eff"), self.reported.criteria.dic, strict=True))

    @property
    def waic(self) -> dict[str, float]:
        return dict(zip(("waic", "p_eff"), self.reported.criteria.waic, strict=True))

    @property
    def cpo(self) -> pd.DataFrame:
        """Given the other rows, the probability of each count (`cpo`) and of one no larger (`pit`)."""
        table = pd.DataFrame(
            {"cpo": np.exp(self.reported.criteria.log_cpo), "pit": self.reported.criteria.pit}
        )
        return on_input_rows(table, self.joint.bayesian.design)

    def sample(self, n: int = 1000, seed: int | None = None, random: bool = True) -> pd.DataFrame:
        """Joint draws of coefficients, hyperparameters and, with `random`, effects such as `id[7]`."""
        check_count("n", n)
        return exports.draw_table(self.reported, n, generator(seed), random)

    def to_arviz(self, n: int = 1000, seed: int | None = None) -> Any:
        """ArviZ's `xarray.DataTree`, with one chain of independent draws. It needs the extra `arviz`."""
        check_count("n", n)
        return exports.data_tree(self.reported, n, generator(seed))

    @cached_property
    def _evaluator(self) -> PosteriorEvaluator:
        return PosteriorEvaluator(self.options, self.joint, self.converged)

    def _other_plots(self) -> dict[str, Callable[[Any], "Figure"]]:
        from outof.report.plots.posterior import PLOTS

        return {kind: partial(draw, self.reported) for kind, draw in PLOTS.items()}

    def _report(self, level: float | None) -> "Report":
        from outof.report.html.posteriors import posterior_report

        return posterior_report(self._evaluator, self.reported, self.flags, self.given_priors, level or 0.95)
