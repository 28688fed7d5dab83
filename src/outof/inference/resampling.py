"""New counts from a fitted model, and fits to them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cholesky_banded, solve_banded

from outof.arrays import BoolArray, Counts, FloatArray, IntArray
from outof.engine.model import build_model
from outof.errors import OutofError, check_choice
from outof.families import Likelihood
from outof.formula import Part, RandomTerm, as_frame
from outof.formula.columns import read_columns
from outof.formula.parsing import columns_of
from outof.inference.delta import conditional_predictors, fixed_predictors, matched_terms
from outof.inference.fitted import Fitted, fit_model
from outof.inference.random_effects import PlacedTerm
from outof.options import Options

_MOST_REPEATED_ROWS = 5_000_000


@dataclass(frozen=True)
class _Effects:
    """A random term's share in some rows."""

    owner: int
    codes: IntArray
    columns: IntArray  # (slots, rows or 1): which of its level's latent variables a row takes
    loadings: FloatArray  # (slots, rows)
    root: FloatArray  # the upper Cholesky factor of a level's precision, in banded storage

    def draw(self, rng: np.random.Generator) -> FloatArray:
        latent = rng.standard_normal((self.root.shape[1], self.codes.max(initial=0) + 1))
        if bands := len(self.root) - 1:
            latent = solve_banded((0, bands), self.root, latent)
        return np.asarray((self.loadings * latent[self.columns, self.codes]).sum(axis=0))


@dataclass(frozen=True)
class Sampler:
    """Draws one count for each of some rows, whatever its weight; NaN where a value is missing."""

    likelihood: Likelihood
    trials: FloatArray
    centre: FloatArray  # (predictors, rows)
    effects: tuple[_Effects, ...] = ()

    def predictors(self, rng: np.random.Generator) -> FloatArray:
        predictors = self.centre.copy()
        for term in self.effects:
            predictors[term.owner] += term.draw(rng)
        return predictors

    def draw(self, rng: np.random.Generator) -> FloatArray:
        return self.likelihood.draw(rng, self.trials, self.predictors(rng))


def sampler(fitted: Fitted, random: str = "new", newdata: object = None) -> Sampler:
    """For the rows used, or those of `newdata`.

    `random` is "new" for fresh random effects in every draw, "zero" for none, or "estimated" for the fitted
    ones, with fresh ones for levels that were not fitted.
    """
    check_choice("random", random, ("new", "estimated", "zero"))
    design, estimates, likelihood = fitted.design, fitted.estimates, fitted.likelihood
    if newdata is None:
        if random == "estimated":
            return Sampler(likelihood, design.counts.trials, estimates.predictors)
        parts, trials = design.parts, design.counts.trials
        sides = [limit.sides + 1 for limit in estimates.limits]
        centre = np.choose(sides, [-np.inf, estimates.model.fixed(estimates.parameters), np.inf])
    else:
        parts, trials = design.recipe.parts(newdata, random != "zero"), new_trials(fitted, newdata)
        linear = (conditional_predictors if random == "estimated" else fixed_predictors)(fitted, parts).linear
        centre = np.array([linear[name].value for name in likelihood.components])
    effects = []
    for number, (term, rows) in enumerate(matched_terms(fitted, parts) if random != "zero" else ()):
        codes = rows.codes if newdata is None else _with_new_levels(fitted, number, rows, newdata)
        effects.append(
            _effects(fitted, term, replace(rows, codes=codes), (random == "new") | (rows.codes < 0))
        )
    return Sampler(likelihood, trials, centre, tuple(effects))


def new_trials(fitted: Fitted, newdata: object) -> FloatArray:
    """NaN where an unbounded family has none."""
    if (trials := fitted.design.recipe.trials(newdata)) is not None:
        return trials
    if fitted.likelihood.family.bounded:
        raise OutofError("A count needs the trials of the new rows. Add their column to newdata.")
    return np.full(len(as_frame(newdata)), np.nan)


def refit(fitted: Fitted, successes: FloatArray, options: Options | None = None) -> Fitted:
    """The same design fitted to other counts. Its `design.frame` still holds the first response."""
    counts, estimates = replace(fitted.design.counts, successes=successes), fitted.estimates
    design, model = replace(fitted.design, counts=counts), replace(estimates.whole, counts=counts)
    return fit_model(design, options or fitted.options, model, estimates.bases)


def unweighted(fitted: Fitted) -> Fitted:
    """The fit with each row repeated by its weight, so that every repeat can get a count of its own."""
    design = fitted.design
    if (weights := design.counts.weights) is None:
        return fitted
    if fitted.n_obs > _MOST_REPEATED_ROWS or (weights % 1).any():
        raise OutofError(
            "A simulation repeats each row by its weight, so the weights must be whole numbers that add "
            f"up to no more than {_MOST_REPEATED_ROWS:,}. Use a method that does not simulate."
        )
    rows = np.repeat(np.arange(len(weights)), weights.astype(np.intp))
    counts = Counts(design.counts.successes[rows], design.counts.trials[rows])
    design = replace(
        design, counts=counts, parts={name: _rows_of(part, rows) for name, part in design.parts.items()}
    )
    return fit_model(design, fitted.options, *build_model(design, fitted.likelihood))


def _rows_of(part: Part, rows: IntArray) -> Part:
    random = tuple(
        replace(
            term,
            codes=term.codes[rows],
            values=term.values[rows],
            times=None if term.times is None else term.times[rows],
        )
        for term in part.random
    )
    return replace(part, matrix=part.matrix[rows], offset=part.offset[rows], random=random)


def _with_new_levels(fitted: Fitted, number: int, rows: RandomTerm, newdata: object) -> IntArray:
    """Codes in which new rows that share an unseen label share a level."""
    specs = [spec for recipe in fitted.design.recipe.components.values() for spec in recipe.formula.random]
    names = list(columns_of(*specs[number].group))
    labels = read_columns(as_frame(newdata, names), names, as_written=True).frame()
    own = labels.groupby(names, dropna=False, observed=True).ngroup().to_numpy() if names else 0
    return np.where(rows.codes < 0, len(rows.levels) + own, rows.codes)


def _effects(fitted: Fitted, term: PlacedTerm, rows: RandomTerm, drawn: BoolArray) -> _Effects:
    parameters, structure = fitted.estimates.parameters, term.held.structure
    root = np.ones((1, structure.width))
    if precision := structure.precision(parameters[term.parameters]):
        later, earlier = structure.entries
        banded = np.zeros(((later - earlier).max() + 1, structure.width))
        banded[-1 - (later - earlier), later] = precision.values
        root = cholesky_banded(banded)
    columns = np.arange(rows.values.shape[1])[:, None] if rows.times is None else rows.times[None]
    loadings = (rows.values @ term.factor(parameters)).T * drawn
    return _Effects(term.held.owner, rows.codes, columns, loadings, root)
