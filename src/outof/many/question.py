"""Read what `test=` asks of a design: the contrasts, and the groups or values to report proportions at."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from outof.arrays import FloatArray, IntArray
from outof.data.frames import label_of
from outof.errors import OutofError, check_choice, listed, suggestion
from outof.formula import FixedTerm, Part, Recipe
from outof.formula.columns import read_columns
from outof.formula.parsing.tree import columns_of

_CURVE_POINTS = 9  # enough to draw a smooth curve along a covariate
_MOST_GROUPS = 100  # their pairs already make 4,950 contrasts


@dataclass(frozen=True)
class Question:
    """The arguments that say what is to be tested."""

    test: str | None
    contrasts: str

    def __post_init__(self) -> None:
        check_choice("contrasts", self.contrasts, ["pairs", "control", "none"])


@dataclass(frozen=True)
class TermSettings:
    """What the tested term is set to for its fitted proportions: each group, or values along a covariate."""

    name: str
    labels: tuple[str, ...]
    of_samples: FloatArray | IntArray  # each sample's group, or its value of the covariate
    values: FloatArray | None = None  # along a covariate; None for groups


@dataclass(frozen=True)
class TestedTerm:
    term: FixedTerm
    joint: FloatArray  # (degrees of freedom, columns): all zero under the null hypothesis
    contrasts: dict[str, FloatArray]
    settings: TermSettings
    matrices: FloatArray  # (settings, samples, columns): the design, were every sample at that setting


def read_test(question: Question, part: Part, recipe: Recipe, samples: pd.DataFrame) -> TestedTerm:
    test, contrasts = question.test, question.contrasts
    formula = recipe.components["cond"].formula
    sources = {term: columns_of(*nodes) for term, nodes in zip(part.terms, formula.fixed.terms, strict=True)}
    term = _find_term(test, sources)
    categorical = {name for name, levels in recipe.variables().fixed.items() if levels is not None}
    columns = read_columns(samples, formula.columns)
    frame, names = columns.frame(), sources[term]
    if factors := [name for name in names if name in categorical]:
        codes = [columns.positions(name, _control_first(name, recipe)) for name in factors]
        _, first, groups = np.unique(np.column_stack(codes), axis=0, return_index=True, return_inverse=True)
        if len(first) > _MOST_GROUPS:
            raise OutofError(
                f"{term.label} makes {len(first):,} groups, and the limit for a test is {_MOST_GROUPS}. "
                "If it is a quantity, store it as numbers."
            )
        rows = [{name: frame[name].iloc[row] for name in factors} for row in first]
        labels = tuple(":".join(map(label_of, row.values())) for row in rows)
        settings = TermSettings(":".join(factors), labels, groups.ravel())
    else:
        settings = _along(names[0], frame[names[0]].to_numpy(float))
        rows = [{names[0]: value} for value in np.asarray(settings.values)]
    matrices = np.array([recipe.parts(frame.assign(**row), random=False)["cond"].matrix for row in rows])
    if len(names) == 1 and factors and len(rows) <= len(term.columns) + 1:
        means = matrices.mean(axis=1)  # with an interaction, the effect is averaged over the samples
        pairs = [(a, b) for a, b in combinations(range(len(means)), 2) if a == 0 or contrasts == "pairs"]
        named = {f"{settings.labels[b]} - {settings.labels[a]}": means[b] - means[a] for a, b in pairs}
        return TestedTerm(term, means[1:] - means[0], named, settings, matrices)
    if outer := [other.label for other in part.containing(term)]:
        raise OutofError(
            f"The effect of {term.label} depends on the other variables of {outer[0]}. "
            f'Test that term, with test="{outer[0]}", or take it out of the formula.'
        )
    joint = np.eye(len(part.names))[list(term.columns)]
    named = {part.names[column]: row for column, row in zip(term.columns, joint, strict=True)}
    return TestedTerm(term, joint, named, settings, matrices)


def _control_first(name: str, recipe: Recipe) -> list[str]:
    control = label_of(recipe.base_levels()[name])
    labels = map(label_of, recipe.variables().fixed[name] or ())
    return [control, *(label for label in labels if label != control)]


def _find_term(test: str | None, sources: dict[FixedTerm, tuple[str, ...]]) -> FixedTerm:
    labels = [term.label for term in sources]
    if not labels:
        raise OutofError('The formula has no term to test. Write one, as in "~ condition".')
    if test is None:
        if len(labels) > 1:
            raise OutofError(f"Say which term to test, with test=. Choose from: {listed(labels)}.")
        test = labels[0]
    if not isinstance(test, str):
        raise OutofError(f"test={test!r} must be the name of one term. Choose from: {listed(labels)}.")
    wanted = set(test.replace(" ", "").split(":"))
    found = [term for term in sources if {name.replace(" ", "") for name in term.factors} == wanted]
    found = found or [term for term, names in sources.items() if names == (test,) or set(names) == wanted]
    if len(found) != 1:
        raise OutofError(f"test={test!r} is not one term of the formula. {suggestion(test, labels)}")
    return found[0]


def _along(name: str, values: FloatArray) -> TermSettings:
    points = np.unique(values)
    if len(points) > _CURVE_POINTS:
        points = np.linspace(points[0], points[-1], _CURVE_POINTS)
    return TermSettings(name, tuple(map(label_of, points)), values, points)
