"""Power, false positives, bias and coverage, by simulating studies and fitting each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from outof.arrays import BoolArray, FloatArray
from outof.errors import OutofError, check_choice, listed, suggestion
from outof.formula import Part, update_formula
from outof.inference.fitted import Fitted
from outof.inference.refits import refit
from outof.inference.sampler import Sampler, sampler
from outof.inference.wald import infer, joint_test
from outof.options import ARGUMENTS, Options
from outof.parallel import seeded_map
from outof.simulation.stated import blank, projected, without_response
from outof.simulation.studies import Template
from outof.validation import check_level

_NO_EFFECT = 1e-10


@dataclass(frozen=True)
class Question:
    component: str
    label: str
    names: tuple[str, ...]  # of the coefficients tested
    level: float
    false_positives: bool

    @property
    def rows(self) -> list[str]:
        """Several coefficients are tested together first."""
        return [self.label] * (len(self.names) > 1) + list(self.names)


def tested(part: Part, test: str | None) -> tuple[str, tuple[str, ...]]:
    """A coefficient, or a term with its coefficients."""
    choices: dict[str, tuple[str, ...]] = {name: (name,) for name in part.names}
    choices |= {term.label: tuple(part.names[own] for own in term.columns) for term in part.terms}
    if test is None:
        if len(part.terms) != 1:
            raise OutofError(f"Say what to test with test=. Choose from: {listed(choices, 12)}.")
        test = part.terms[0].label
    if test not in list(choices):
        raise OutofError(f"test={test!r} is no term or coefficient. {suggestion(str(test), choices)}")
    return test, choices[test]


def analysis_options(options: Options, changes: Mapping[str, Any]) -> Options:
    for name in changes:
        check_choice(
            "analysis's argument",
            name,
            [name for name in ARGUMENTS if name not in ("trials", "weights")],
        )
    formula = without_response(update_formula(options.formula, changes.get("formula", ". ~ .")))
    return replace(options, **{**changes, "formula": formula})


@dataclass(frozen=True)
class Study:
    """One size of the design."""

    donors: int
    analysis: Fitted  # a blank
    columns: list[int]  # of the tested coefficients in it
    effects: FloatArray  # their true values
    samplers: tuple[Sampler, ...]  # with the effects, and then without

    @classmethod
    def plan(
        cls,
        truth: Fitted,
        template: Template,
        options: Options,
        question: Question,
        size: tuple[int | None, int | None],
    ) -> "Study":
        frame, donors = template.study(*size), size[0] or template.size
        component, owner = question.component, truth.estimates.position(question.component)
        try:
            generating, analysis = (blank(own.design(frame), own) for own in (template.options, options))
        except OutofError as error:
            raise OutofError(f"With {donors:,} donors: {error}") from error
        if _estimable(generating, component) != _estimable(truth, component):
            raise OutofError(f"{donors:,} donors in all are too few to fill every group. Give more.")
        known = set(_estimable(generating, component)) & set(_estimable(analysis, component))
        if lacking := [name for name in question.names if name not in known]:
            raise OutofError(f"The analysis cannot estimate {listed(lacking)}. Test something else.")
        part, basis = generating.part(component), generating.estimates.bases[owner]
        drawing, columns = _sampler(truth, generating, frame), list(map(part.names.index, question.names))
        # Columns such as scale(x) are learnt afresh from each study, and its coefficients with them.
        centre = drawing.centre.copy()
        effects = (basis.transform @ projected(generating, component, centre[owner] - part.offset))[columns]
        effects[np.abs(effects) * basis.scales[columns] < _NO_EFFECT] = 0
        effects = np.array([float(f"{own:.12g}") for own in effects])  # as they were stated
        centre[owner] -= part.matrix[:, columns] @ effects
        null = [replace(drawing, centre=centre)] if question.false_positives and effects.any() else []
        fitted = list(map(analysis.part(component).names.index, question.names))
        return cls(donors, analysis, fitted, effects, (drawing, *null))

    def once(self, question: Question, drawing: Sampler, rng: np.random.Generator) -> FloatArray:
        """The p-value, estimate and limits for each of the question's rows; NaN where the fit failed."""
        found = np.full((4, len(question.rows)), np.nan)
        try:
            fitted = refit(self.analysis, drawing.draw(rng))
            if fitted.estimates.converged:
                rows = self.columns
                linear = fitted.estimates.coefficients(question.component).take(rows)
                own = infer(fitted, linear, question.level)
                found[:, -len(rows) :] = own.p_value, own.estimate, own.lower, own.upper
                if len(rows) > 1:
                    found[0, 0] = joint_test(fitted, linear).p_value
        except np.linalg.LinAlgError:
            pass
        return found


def _estimable(fitted: Fitted, component: str) -> list[str]:
    names, basis = fitted.part(component).names, fitted.estimates.bases[fitted.estimates.position(component)]
    return [name for name, kept in zip(names, basis.kept, strict=True) if kept]


def _sampler(truth: Fitted, study: Fitted, frame: pd.DataFrame) -> Sampler:
    """With the study's own trials and offsets: the truth may have had its trials as a number or a sum."""
    recipe = truth.design.recipe
    counted = [name for name in (recipe.total.columns if recipe.total else ()) if name not in frame]
    frame = frame.assign(**{name: truth.design.frame[name].iloc[0] for name in counted})
    drawing = sampler(truth, "new", frame)
    centre = drawing.centre.copy()
    centre[0] += study.part("cond").offset - recipe.parts(frame, False, ["cond"])["cond"].offset
    return replace(drawing, centre=centre, trials=study.design.counts.trials)


def _round(studies: list[Study], question: Question, rng: np.random.Generator) -> list[FloatArray]:
    """All studies start from one seed, so that a study's result does not depend on which others are run."""
    seed = int(rng.integers(2**63))
    return [
        np.array(
            [
                study.once(question, drawing, np.random.default_rng([seed, number]))
                for number, drawing in enumerate(study.samplers)
            ]
        )
        for study in studies
    ]


def power_table(
    studies: list[Study], question: Question, n_sim: int, seed: int | None, cores: int | None
) -> pd.DataFrame:
    check_level(question.level)
    rounds = seeded_map(partial(_round, studies, question), n_sim, seed, "Simulating studies", cores)
    rows = []
    for study, results in zip(studies, zip(*rounds, strict=True), strict=True):
        effects = np.append([np.nan] * (len(study.effects) > 1), study.effects)
        for term, effect, own in zip(question.rows, effects, np.transpose(results), strict=True):
            setting = {
                "donors": study.donors,
                "trials": study.analysis.design.counts.trials.mean(),
                "term": term,
                "effect": effect,
            }
            rows.append(setting | _rates(own, effect, question))
    return pd.DataFrame(rows)


def _rates(results: FloatArray, effect: float, question: Question) -> dict[str, float]:
    """From (quantities, samplers, rounds). A failed fit rejects nothing and covers nothing."""
    p_values, (estimates, lower, upper) = results[0], results[1:, 0]
    rates = _share("power", p_values[0] < 1 - question.level)
    if question.false_positives:
        rates |= _share("false_positive", p_values[-1] < 1 - question.level)
    errors = estimates[np.isfinite(estimates)] - effect
    several = len(errors) > 1
    rates["bias"] = errors.mean() if several else np.nan
    rates["bias_se"] = errors.std(ddof=1) / np.sqrt(len(errors)) if several else np.nan
    covered = _share("coverage", (lower <= effect) & (effect <= upper))
    rates |= dict.fromkeys(covered, np.nan) if np.isnan(effect) else covered
    return rates | {"failed": int(np.isnan(p_values).sum()), "infinite": int(np.isinf(estimates).sum())}


def _share(name: str, hits: BoolArray) -> dict[str, float]:
    """With its Monte Carlo error, which is not zero just because all or none of the rounds hit."""
    share, half = float(hits.mean()), 0.5 / len(hits)
    inside = min(max(share, half), 1 - half)
    return {name: share, f"{name}_se": float(np.sqrt(inside * (1 - inside) / len(hits)))}
