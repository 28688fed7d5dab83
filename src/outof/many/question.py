"""Read what `test=`, `contrasts=` and `by=` ask of a design, and the settings to report proportions at."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from outof.arrays import FloatArray, IntArray
from outof.data.frames import label_of
from outof.errors import OutofError, listed, suggestion
from outof.estimands.marginal.contrast_weights import custom_scheme
from outof.formula import FixedTerm, Part, Recipe
from outof.formula.columns import Columns, read_columns
from outof.formula.parsing.tree import columns_of

INTERCEPT = "(Intercept)"
_CURVE_POINTS = 9  # enough to draw a smooth curve along a covariate
_MOST_GROUPS = 100  # their pairs already make 4,950 contrasts
_MOST_BY_VALUES = 20  # a covariate with more values is a measurement, and not a few visits or doses

Setting = Mapping[str, Any]  # a value for each of some columns
Effects = tuple[FloatArray, dict[str, FloatArray]]  # a term's joint hypothesis, and its contrasts by name


@dataclass(frozen=True)
class Question:
    """The arguments that say what is to be tested."""

    test: str | None
    contrasts: Any  # "pairs", "control", "none", or weights as `Means.contrast` takes them
    by: str | None = None

    def __post_init__(self) -> None:
        given = self.contrasts
        if not (given in ("pairs", "control", "none") if isinstance(given, str) else np.iterable(given)):
            raise OutofError(
                f"contrasts={given!r} is not known. Give 'pairs', 'control', 'none', or weights by level, "
                "as in {'drug': {'treated': 1, 'control': -1}}."
            )
        if self.has_weights:  # copied, since a result reads them again when it is printed
            plain = [given] if isinstance(given, pd.Series) else given
            plain = dict(plain) if isinstance(plain, Mapping) else list(plain)
            object.__setattr__(self, "contrasts", deepcopy(plain))
        if self.by is not None and self.contrasts == "none":
            raise OutofError('by= adds rows to the contrasts, and contrasts="none" asks for none. Drop one.')

    @property
    def has_weights(self) -> bool:
        return not isinstance(self.contrasts, str)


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
    name: str  # of what `joint` tests: "b - a", a coefficient, or the term
    variables: tuple[str, ...]  # the columns that the term reads
    by_rows: tuple[tuple[str, Any], ...] = ()  # under `by=`, each contrast's plain name and its level


@dataclass(frozen=True)
class SampleDesign:
    """The fixed part of a formula on the samples, which can be built again at other settings."""

    part: Part
    recipe: Recipe
    samples: pd.DataFrame

    @cached_property
    def sources(self) -> dict[FixedTerm, tuple[str, ...]]:
        """The columns that each term reads. The intercept is among the terms."""
        nodes = self.recipe.components["cond"].formula.fixed.terms
        sources = {term: columns_of(*each) for term, each in zip(self.part.terms, nodes, strict=True)}
        if INTERCEPT in self.part.names:
            sources[FixedTerm(INTERCEPT, (self.part.names.index(INTERCEPT),), frozenset())] = ()
        return sources

    @cached_property
    def levels(self) -> dict[str, tuple[Any, ...]]:
        """Of the columns that enter as factors."""
        return {name: levels for name, levels in self.recipe.variables().fixed.items() if levels is not None}

    @cached_property
    def columns(self) -> Columns:
        return read_columns(self.samples, self.recipe.components["cond"].formula.columns)

    @cached_property
    def frame(self) -> pd.DataFrame:
        return self.columns.frame()

    def matrix(self, setting: Setting) -> FloatArray:
        """Were every sample at this setting."""
        return self.recipe.parts(self.frame.assign(**setting), random=False)["cond"].matrix

    def groups(self, names: Sequence[str], control_first: bool = False) -> tuple[list[Setting], IntArray]:
        """The values of these columns that occur together, the first changing fastest; and each sample's."""
        codes = [self._codes(name, control_first) for name in reversed(names)]
        _, first, groups = np.unique(np.column_stack(codes), axis=0, return_index=True, return_inverse=True)
        return [{name: self.frame[name].iloc[row] for name in names} for row in first], groups.ravel()

    def settings(self, names: Sequence[str]) -> tuple[TermSettings, list[Setting]]:
        """The groups that the factors among these columns make, or else values along the first."""
        if not names:
            label = INTERCEPT if self.part.terms else "all"
            return TermSettings("samples", (label,), np.zeros(len(self.samples), np.intp)), [{}]
        if not (factors := [name for name in names if name in self.levels]):
            values = self.frame[names[0]].to_numpy(float)
            if len(along := np.unique(values)) > _CURVE_POINTS:
                along = np.linspace(along[0], along[-1], _CURVE_POINTS)
            settings = TermSettings(names[0], tuple(map(label_of, along)), values, along)
            return settings, [{names[0]: value} for value in along]
        points, groups = self.groups(factors, control_first=True)
        if len(points) > _MOST_GROUPS:
            raise OutofError(
                f"{':'.join(names)} makes {len(points):,} groups, and the limit for a test is "
                f"{_MOST_GROUPS}. If it is a quantity, store it as numbers."
            )
        return TermSettings(":".join(factors), tuple(map(setting_label, points)), groups), points

    def _codes(self, name: str, control_first: bool) -> IntArray:
        if name not in self.levels:
            return np.unique(self.frame[name].to_numpy(), return_inverse=True)[1]
        labels = [*map(label_of, self.levels[name])]
        if control_first:
            labels.insert(0, labels.pop(labels.index(label_of(self.recipe.base_levels()[name]))))
        return self.columns.positions(name, labels)


def read_test(question: Question, part: Part, recipe: Recipe, samples: pd.DataFrame) -> TestedTerm:
    design = SampleDesign(part, recipe, samples)
    term = _find_term(question.test, design.sources)
    names = design.sources[term]
    settings, points = design.settings(names)
    matrices = np.array([design.matrix(point) for point in points])
    by_levels, by_groups = _by_levels(question.by, design, term)
    is_factor = len(names) == 1 and settings.values is None and len(points) <= len(term.columns) + 1

    def effects(level: Setting) -> Effects:
        held = np.array([design.matrix({**point, **level}) for point in points]) if level else matrices
        means = held.mean(axis=1)  # with an interaction, the effect is averaged over the samples
        if is_factor:
            joint, named = _differences(means, settings.labels, question.contrasts == "control")
        else:
            joint, named = _coefficients(design, term, level)
        return joint, _weighted(question, design, term, means, settings) if question.has_weights else named

    each = [effects(level) for level in by_levels or [{}]]
    joint, contrasts = each[0]
    name, by_rows = term.label, []
    if len(joint) == 1:
        name = " - ".join(settings.labels[::-1]) if is_factor else part.names[term.columns[0]]
    if question.by is not None:
        # Taken from the first level's, so that what the levels share suffers no rounding.
        joint = joint + np.average([rows - joint for rows, _ in each], axis=0, weights=np.bincount(by_groups))
        by_rows = [(label, level[question.by]) for level in by_levels for label in contrasts]
        labels = (f"{label} | {question.by} = {label_of(level)}" for label, level in by_rows)
        contrasts = dict(zip(labels, (row for _, named in each for row in named.values()), strict=True))
    if not names:
        matrices = np.broadcast_to(joint[:, None], (1, *part.matrix.shape))
    return TestedTerm(term, joint, contrasts, settings, matrices, name, names, tuple(by_rows))


def _find_term(test: str | None, sources: dict[FixedTerm, tuple[str, ...]]) -> FixedTerm:
    labels = [term.label for term in sources if term.factors]
    if not labels and (test is None or not sources):
        raise OutofError(
            'The formula has no term to test. Write one, as in "~ condition"; or, to test the proportions '
            f'against one half, give "~ 1" and test="{INTERCEPT}".'
        )
    if test is None:
        if len(labels) > 1:
            raise OutofError(f"Say which term to test, with test=. Choose from: {listed(labels)}.")
        test = labels[0]
    known = [term.label for term in sources]
    if not isinstance(test, str):
        raise OutofError(f"test={test!r} must be the name of one term. Choose from: {listed(known)}.")
    wanted = set(test.replace(" ", "").split(":"))
    found = [
        term for term in sources if {name.replace(" ", "") for name in term.factors or [INTERCEPT]} == wanted
    ]
    found = found or [term for term, names in sources.items() if names == (test,) or set(names) == wanted]
    if len(found) != 1:
        raise OutofError(f"test={test!r} is not one term of the formula. {suggestion(test, known)}")
    return found[0]


def setting_label(setting: Setting) -> str:
    return ":".join(map(label_of, setting.values()))


def _by_levels(by: str | None, design: SampleDesign, term: FixedTerm) -> tuple[list[Setting], IntArray]:
    """The levels at which the effect is wanted, and each sample's."""
    if by is None:
        return [], np.empty(0, np.intp)
    names = design.sources[term]
    if by in names:
        raise OutofError(f"by={by!r} is part of the tested term, {term.label}. Test the rest of that term.")
    if not any(by in design.sources[outer] for outer in design.part.containing(term)):
        wanted = f"{term.label} * {by}" if names else by
        raise OutofError(
            f"by={by!r} needs a formula in which the effect can differ between the levels of {by}, "
            f'such as "~ {wanted}".'
        )
    levels, groups = design.groups([by])
    if len(levels) > (most := _MOST_GROUPS if by in design.levels else _MOST_BY_VALUES):
        raise OutofError(
            f"by={by!r} has {len(levels):,} values, and the limit is {most}. Group them into a few levels."
        )
    return levels, groups


def _differences(means: FloatArray, labels: tuple[str, ...], only_control: bool) -> Effects:
    pairs = [(a, b) for a, b in combinations(range(len(means)), 2) if a == 0 or not only_control]
    return means[1:] - means[0], {f"{labels[b]} - {labels[a]}": means[b] - means[a] for a, b in pairs}


def _coefficients(design: SampleDesign, term: FixedTerm, level: Setting) -> Effects:
    """The term's coefficients, to which its interactions add theirs once `level` holds the rest still."""
    part, names = design.part, design.sources[term]
    others = {outer: set(design.sources[outer]) - set(names) for outer in part.containing(term)}
    if names and (loose := [outer for outer, rest in others.items() if not (level and rest <= set(level))]):
        by = f"give by={min(others[loose[0]])!r}, " if len(others[loose[0]]) == 1 and not level else ""
        raise OutofError(
            f"The effect of {term.label} depends on the other variables of {loose[0].label}. "
            f'Test that term, with test="{loose[0].label}", {by}or take it out of the formula.'
        )
    joint = np.eye(len(part.names))[list(term.columns)]
    if level:
        matrix = design.matrix(level)
        inner = [column for each in design.sources if each.factors < term.factors for column in each.columns]
        held = [column for outer, rest in others.items() if rest <= set(level) for column in outer.columns]
        multiples = np.linalg.lstsq(matrix[:, [*inner, *term.columns]], matrix[:, held], rcond=None)[0]
        joint[:, held] = multiples[len(inner) :]
    return joint, {part.names[column]: row for column, row in zip(term.columns, joint, strict=True)}


def _weighted(
    question: Question, design: SampleDesign, term: FixedTerm, means: FloatArray, settings: TermSettings
) -> dict[str, FloatArray]:
    """The user's contrasts. A list of weights follows the levels' order, wherever the control stands."""
    names = design.sources[term]
    if not names or any(name not in design.levels for name in names):
        raise OutofError(
            f"Weights in contrasts= are for the levels of a factor, and {term.label} has none. "
            "Leave them out, or write factor(x) for a number x that stands for groups."
        )
    labels = [*map(setting_label, design.groups(names)[0])]
    scheme = custom_scheme(names, labels, question.contrasts)
    means = means[[settings.labels.index(label) for label in labels]]
    totals = np.where(scheme.are_balanced, 0.0, scheme.weights.sum(axis=1))  # so that thirds leave no trace
    rows = scheme.weights @ (means - means[0]) + np.outer(totals, means[0])
    return {name: row for (name,), row in zip(scheme.names, rows, strict=True)}
