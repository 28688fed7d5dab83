"""A formula and a table of samples, to the models that every outcome shares. Cells are not replicates."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from outof.arrays import FloatArray, IntArray
from outof.basis import orthogonalise
from outof.errors import OutofError, listed
from outof.formula import Part, Recipe, design_matrix
from outof.many.newton import Model
from outof.many.question import Question, Settings, ask

DONOR = re.compile(
    r"(donor|patient|subject|individual|participant|mouse|animal|pair)[ _.]?(id|no|number)?", re.I
)
_LABEL = re.compile(rf"{DONOR.pattern}|(batch|plate|lane|pool|sample)[ _.]?(id|no|number)?|id", re.I)


@dataclass(frozen=True)
class Hypothesis:
    name: str
    model: Model
    units: FloatArray  # takes the model's tested coefficients to the contrasts


@dataclass(frozen=True)
class Blocks:
    """Samples that share an effect: a random intercept, or the fixed factor that has the most levels."""

    name: str
    labels: tuple[str, ...]
    codes: IntArray
    random: bool


@dataclass(frozen=True)
class Plan:
    formula: str
    test: str
    main: Hypothesis
    contrasts: tuple[Hypothesis, ...]  # where the main test has several degrees of freedom
    settings: Settings
    matrices: FloatArray  # (settings, samples, columns of the main model)
    blocks: Blocks | None
    notes: tuple[str, ...]


def make_plan(
    formula: str, samples: pd.DataFrame, test: str | None, contrasts: str, cmb: bool = False
) -> Plan:
    part, recipe = design_matrix(formula, samples)
    _check_labels(part, recipe)
    question = ask(test, contrasts, part, recipe, samples)
    blocks, notes = _find_blocks(part, recipe, question)
    _check_replicates(question, blocks, samples.index)
    means = _block_means(part.matrix, blocks) if blocks and not blocks.random else np.zeros_like(part.matrix)
    matrix = part.matrix - means
    matrix[:, np.abs(matrix).max(axis=0) <= 1e-12 * np.abs(part.matrix).max(axis=0)] = 0.0
    basis = orthogonalise(matrix)
    _check_estimable(question, basis.aliases, basis.scales, blocks)
    rank, tested = basis.transform.shape[1], len(question.joint)
    used = rank + (len(blocks.labels) if blocks and not blocks.random else 0)
    if used >= len(matrix):
        raise OutofError(
            f"The formula has {used} coefficients for {len(matrix)} samples, which leaves nothing to show "
            "how samples vary. Cells are not replicates. Add samples, or drop terms."
        )
    # Where nuisance terms move the mean, the spread must stay constant on the logit scale, or the test loses
    # its level. Without them, half of that is less swayed by outliers. The CMB's nu does not follow the mean.
    power = 0.5 if blocks is None and rank == tested + 1 and not cmb else 1.0
    codes = blocks.codes if blocks else np.zeros(len(matrix))
    shared = (np.array(part.offset), codes.astype(np.int64), len(blocks.labels) if blocks else 0)

    def hypothesis(name: str, rows: FloatArray) -> tuple[Hypothesis, FloatArray]:
        """Rotate the basis so that the contrasts depend on its last columns alone."""
        moved = rows @ basis.transform
        directions, triangle = np.linalg.qr(moved.T, mode="complete")
        directions[:, : len(rows)] *= np.sign(triangle.diagonal())
        directions = np.roll(directions, -len(rows), axis=1)
        transform = basis.transform @ directions
        columns = np.ascontiguousarray(matrix @ transform)
        model = Model(columns, *shared, bool(blocks and blocks.random), len(rows), power)
        return Hypothesis(name, model, moved @ directions[:, -len(rows) :]), transform

    name = next(iter(question.contrasts)) if tested == 1 else question.term.label
    main, transform = hypothesis(name, question.joint)
    wanted = question.contrasts if tested > 1 and contrasts != "none" else {}
    singles = tuple(hypothesis(label, row[None])[0] for label, row in wanted.items())
    notes += _ignored_donors(samples, recipe)
    matrices = (question.matrices - means) @ transform
    return Plan(formula, question.term.label, main, singles, question.settings, matrices, blocks, notes)


def _find_blocks(part: Part, recipe: Recipe, question: Question) -> tuple[Blocks | None, tuple[str, ...]]:
    random = [term for term in part.random if len(term.levels) < len(part.matrix)]
    if len(random) > 1 or any(term.names != ("(Intercept)",) for term in part.random):
        raise OutofError(
            "With many outcomes the formula can have one random term, an intercept such as (1 | donor). Make "
            "the others fixed, as in + batch, or fit each outcome with outof.fit."
        )
    notes = tuple(
        f"Each level of {term.group} has one sample, so the dispersion already holds (1 | {term.group})."
        for term in part.random
        if len(term.levels) == len(part.matrix)
    )
    if random:
        return Blocks(random[0].group, tuple(random[0].levels), random[0].codes, True), notes
    variables = recipe.components["cond"].fixed.variables
    factors = [
        (term, labels)
        for term in part.terms
        if term != question.term
        and not any(term.factors < other.factors for other in part.terms)
        and term.label in variables
        and len(labels := variables[term.label].labels or ()) > 2
    ]
    if not factors:
        return None, notes
    term, labels = max(factors, key=lambda factor: len(factor[1]))
    coding = variables[term.label].coding(len(term.columns) == len(labels))[0]
    level_of = {tuple(row): level for level, row in enumerate(np.asarray(coding).T)}
    codes = np.array([level_of[tuple(row)] for row in part.matrix[:, term.columns]])
    return Blocks(term.label, labels, codes, False), notes


def _block_means(matrix: FloatArray, blocks: Blocks) -> FloatArray:
    return np.asarray(pd.DataFrame(matrix).groupby(blocks.codes).transform("mean"))


def _check_labels(part: Part, recipe: Recipe) -> None:
    """Donors that are numbered would enter as a straight line."""
    levels = recipe.variables().fixed
    for term in part.terms:
        if _LABEL.fullmatch(term.label) and levels.get(term.label, ()) is None:
            values = part.matrix[:, term.columns[0]]
            if (values % 1 == 0).all() and len(np.unique(values)) > 2:
                raise OutofError(
                    f"{term.label} holds numbers, so it would be fitted as a straight line. Write "
                    f"factor({term.label}) for an effect a level, or I({term.label}) if a line is meant."
                )


def _check_replicates(question: Question, blocks: Blocks | None, names: pd.Index) -> None:
    settings = question.settings
    if settings.values is not None and len(settings.values) != 2:
        return
    groups = np.unique(settings.of_samples, return_inverse=True)[1]
    for group, label in enumerate(settings.labels):
        members = np.flatnonzero(groups == group)
        if len(members) == 1:
            only = f"sample, {names[members[0]]}"
        elif blocks and blocks.random and len(donors := np.unique(blocks.codes[members])) == 1:
            only = f"{blocks.name}, {blocks.labels[donors[0]]}"
        else:
            continue
        raise OutofError(
            f"{settings.name} = {label!r} has a single {only}. Cells are not replicates: a test needs at "
            "least two independent samples in each group. Add samples, merge groups, or leave this one out."
        )


def _check_estimable(
    question: Question, aliases: FloatArray, scales: FloatArray, blocks: Blocks | None
) -> None:
    scales = np.where(scales > 0, scales, 1.0)
    rows, flat = question.joint / scales, aliases * scales[:, None]
    sizes = np.outer(np.linalg.norm(rows, axis=1), np.linalg.norm(flat, axis=0))
    if (np.abs(rows @ flat) > 1e-7 * sizes).any() or np.linalg.matrix_rank(rows) < len(rows):
        remedy = "Drop the term that it repeats, or add samples that tell them apart."
        if blocks and not blocks.random:
            remedy += f" If it is constant within each {blocks.name}, write (1 | {blocks.name})."
        raise OutofError(
            f"{question.term.label} is confounded with the other terms of the formula (or does not vary), so "
            f"its effect cannot be estimated. {remedy}"
        )


def _ignored_donors(samples: pd.DataFrame, recipe: Recipe) -> tuple[str, ...]:
    named = [name for name in samples.columns if DONOR.fullmatch(str(name))]
    if set(named) & set(recipe.components["cond"].formula.columns):
        return ()
    repeated = [name for name in named if samples[name].dropna().duplicated().any()]
    if not repeated:
        return ()
    return (
        f"Some samples share a {listed(repeated)}, but the formula treats them as independent. "
        f"If they are the same individual, add (1 | {repeated[0]}).",
    )
