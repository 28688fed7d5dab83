"""The arguments of a fit, checked."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from outof.engine.integrate.quadrature import MAX_NODES
from outof.errors import OutofError, check_choice
from outof.families import FAMILIES, Likelihood
from outof.formula import FORMULAS, Design, as_frame, build_design, parse_formula

QUASI = "quasibinomial"


@dataclass(frozen=True)
class Options:
    formula: str
    family: str = "betabinomial"
    trials: Any = None
    link: str | None = None
    dispformula: str = "~ 1"
    displink: str = "log"
    ziformula: str = "~ 0"
    weights: Any = None
    reml: bool = False
    nagq: int | str = "auto"
    inference: str = "small-sample"

    def __post_init__(self) -> None:
        check_choice("family", self.family, [*FAMILIES, QUASI])
        check_choice("inference", self.inference, ["small-sample", "asymptotic"])
        check_choice("reml", self.reml, [False, True])
        if self.nagq != "auto" and not (isinstance(self.nagq, Integral) and 1 <= int(self.nagq) <= MAX_NODES):
            raise OutofError(f'nagq={self.nagq!r} is not possible. Give "auto", or 1 to {MAX_NODES} nodes.')
        if self.reml and self.nagq not in ("auto", 1):
            raise OutofError(
                f"REML is a Laplace approximation, so it cannot use nagq={self.nagq}. Drop either."
            )

    @property
    def is_quasi(self) -> bool:
        return self.family == QUASI

    def with_family(self, family: str) -> "Options":
        """Without the arguments that this family has no use for."""
        dispformula = "~ 1" if family in ("binomial", QUASI) else self.dispformula
        displink = self.displink if family == "cmb" else "log"
        return replace(self, family=family, dispformula=dispformula, displink=displink)

    def likelihood(self) -> Likelihood:
        zero_inflated = not parse_formula(self.ziformula).is_empty
        family = "binomial" if self.is_quasi else self.family
        likelihood = Likelihood.named(family, self.link, self.displink, zero_inflated)
        if "disp" not in likelihood.components and parse_formula(self.dispformula) != parse_formula("~ 1"):
            raise OutofError(
                f"family={self.family!r} has no dispersion for dispformula={self.dispformula!r} to model. "
                'Leave dispformula out, or use family="betabinomial" or "cmb".'
            )
        if self.is_quasi and (zero_inflated or self.reml or parse_formula(self.formula).random):
            raise OutofError(
                "The quasi-binomial has no likelihood, which random effects, a ziformula and REML all need. "
                'Use family="betabinomial" or "cmb".'
            )
        return likelihood

    def design(self, data: object, keep_missing_response: bool = False) -> Design:
        likelihood = self.likelihood()
        return build_design(
            {component: getattr(self, FORMULAS[component]) for component in likelihood.components},
            data,
            trials=self.trials,
            weights=self.weights,
            max_trials=likelihood.family.max_trials,
            bounded=likelihood.family.bounded,
            keep_missing_response=keep_missing_response,
        )


def on_same_rows(
    options: Options, design: Design, data: object, changes: Mapping[str, Any]
) -> tuple[Options, pd.DataFrame]:
    """Changed options, and the rows that `design` uses, with the other columns of any `data`."""
    for name in changes:
        check_choice("argument", name, [own.name for own in fields(options)])
    frame, changes = design.frame, dict(changes)
    if data is not None:
        frame = as_frame(data)[design.used].assign(**{name: frame[name].array for name in frame})
    for name in ("trials", "weights"):
        value = changes.get(name, getattr(options, name))
        if np.ndim(value) and name not in changes:
            changes[name] = design.frame[f"({name})"].to_numpy()
        elif np.ndim(value) and len(value) == len(design.used):
            changes[name] = np.asarray(value)[design.used]
    return replace(options, **changes), frame
