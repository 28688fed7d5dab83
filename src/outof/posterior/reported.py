"""The marginals that a posterior reports, each computed on first use."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from outof.estimands.expectations import coefficients, linear_predictor
from outof.estimands.random_effects import every_effect
from outof.posterior.bayesian_model import BayesianModel
from outof.posterior.criteria import Criteria
from outof.posterior.hyperparameters.named import (
    Hyperparameter,
    effect_labels,
    hyperparameters,
)
from outof.posterior.joint import JointPosterior
from outof.posterior.marginals.predictors import predictor_marginals
from outof.posterior.marginals.quantiles import Marginals
from outof.posterior.priors.coefficients import CoefficientPrior
from outof.posterior.priors.variances import TermPrior


@dataclass(frozen=True)
class ReportedQuantities:
    """The source of a `Posterior`'s tables, printed summary, plots and report."""

    joint: JointPosterior

    @property
    def bayesian(self) -> BayesianModel:
        return self.joint.bayesian

    @property
    def fixed_names(self) -> tuple[str, ...]:
        return self.bayesian.design.parts["cond"].names

    @cached_property
    def fixed(self) -> Marginals:
        return predictor_marginals(self.joint, coefficients(self.bayesian.design, "cond"))

    @cached_property
    def hyperparameters(self) -> list[Hyperparameter]:
        return hyperparameters(self.bayesian)

    @property
    def hyper_names(self) -> list[str]:
        return [parameter.name for parameter in self.hyperparameters]

    @cached_property
    def hyper(self) -> Marginals:
        bayesian = self.bayesian
        plain = {
            source: predictor_marginals(self.joint, coefficients(bayesian.design, source))
            if isinstance(source, str)
            else self.joint.term_marginals[bayesian.model.terms[source]]
            for source in dict.fromkeys(parameter.source for parameter in self.hyperparameters)
        }
        return Marginals.joined(
            [
                plain[parameter.source]
                .take([parameter.index])
                .transformed(parameter.function, parameter.rising)
                for parameter in self.hyperparameters
            ]
        )

    @cached_property
    def random(self) -> dict[str, tuple[pd.DataFrame, Marginals]]:
        """Each term's labels and effects."""
        design = self.bayesian.design
        return {
            term.name: (effect_labels(term), predictor_marginals(self.joint, every_effect(design, term)))
            for term in self.bayesian.model.terms
        }

    @property
    def row_names(self) -> pd.Index:
        """The labels of the rows used, or their positions in the data if a label repeats."""
        design = self.bayesian.design
        return (design.index if design.index.is_unique else pd.RangeIndex(len(design.index)))[design.used]

    @cached_property
    def predictor(self) -> Marginals:
        return predictor_marginals(
            self.joint,
            linear_predictor(self.bayesian.model, "cond", self.bayesian.design.parts["cond"], "include"),
        )

    @cached_property
    def fitted(self) -> Marginals:
        return self.predictor.through(self.bayesian.likelihood.link)

    @cached_property
    def criteria(self) -> Criteria:
        return Criteria(self.joint)

    def priors(self) -> pd.Series:
        priors: list[CoefficientPrior | TermPrior] = [
            *self.bayesian.coefficient_priors.values(),
            *self.bayesian.term_priors,
        ]
        names = [name for prior in priors for name in prior.described]
        texts = [text for prior in priors for text in prior.described.values()]
        return pd.Series(texts, pd.Index(names, name="parameter"), name="prior")
