"""A design with its estimates: what every test, interval and prediction starts from."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from outof.arrays import FloatArray
from outof.basis import Basis
from outof.engine.estimates import Estimates
from outof.engine.fit import estimate
from outof.engine.integrate.quadrature import has_one_scalar_effect
from outof.engine.model import Model, build_model
from outof.engine.quasi import with_pearson_scale
from outof.errors import OutofError
from outof.families import Likelihood
from outof.formula import Design, Part
from outof.formula.columns import spread
from outof.inference.reference.distribution import FixedDf, Reference
from outof.inference.reference.small_sample import small_sample
from outof.options import Options


@dataclass(frozen=True)
class Fitted:
    options: Options
    design: Design
    estimates: Estimates

    @property
    def likelihood(self) -> Likelihood:
        return self.estimates.model.likelihood

    @property
    def n_obs(self) -> int:
        return round(float(self.design.counts.frequencies.sum()))

    @property
    def n_params(self) -> int:
        return int(self.estimates.whole.size)

    @cached_property
    def reference(self) -> Reference:
        if self.options.inference == "asymptotic":
            return FixedDf(self.estimates.covariance)
        return small_sample(self.estimates)

    def part(self, component: str) -> Part:
        return self.design.part(component)

    def series(self, values: FloatArray, name: str) -> pd.Series:
        """A value for each row used, on the input's index with NaN in dropped rows."""
        return pd.Series(spread(values, self.design.used), self.design.index, name=name)


def fit_design(design: Design, options: Options) -> Fitted:
    for part in design.parts.values():
        if walks := [term for term in part.random if term.structure.startswith("rw")]:
            raise OutofError(
                f"{walks[0].structure}({walks[0].group}) has an improper prior, so it has no likelihood to "
                "maximise. Use outof.bayes, or ar1() or a spline such as ns() here."
            )
    return fit_model(design, options, *build_model(design, options.likelihood()))


def fit_model(design: Design, options: Options, model: Model, bases: tuple[Basis, ...]) -> Fitted:
    nodes = None if options.nagq == "auto" else int(options.nagq)
    if nodes not in (None, 1) and not has_one_scalar_effect(model):
        raise OutofError(
            f"nagq={nodes} needs exactly one scalar random effect, such as (1 | id), and this model has "
            f'{"others" if model.field else "none"}. Use nagq=1 or "auto".'
        )
    estimates = estimate(model, bases, nodes, options.reml)
    return Fitted(options, design, with_pearson_scale(estimates) if options.is_quasi else estimates)
