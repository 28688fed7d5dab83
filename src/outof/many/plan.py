"""Turn a formula and a table of samples into the designs and hypotheses that all the outcomes share."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from outof.arrays import FloatArray, IntArray
from outof.basis import Basis, orthogonalise
from outof.data.counts.advice import check_not_numbered_labels, notes_on_ignored_donors
from outof.data.counts.samples import SampleTable
from outof.errors import OutofError
from outof.formula import Part, Recipe, design_matrix
from outof.many.kernel.newton import OutcomeDesign
from outof.many.question import Question, TermSettings, TestedTerm, read_test

_ROUNDING = 1e-12  # a column that the blocks' means reduce to this share of its size is constant within them


@dataclass(frozen=True)
class Hypothesis:
    """That some contrasts are zero, with a design in which they depend on the last columns alone."""

    name: str
    model: OutcomeDesign
    to_contrasts: FloatArray  # the matrix that takes the model's tested coefficients to the contrasts


@dataclass(frozen=True)
class SampleBlocks:
    """Samples that share an effect: a random intercept, or the fixed factor that has the most levels."""

    name: str
    labels: tuple[str, ...]
    codes: IntArray
    random: bool


@dataclass(frozen=True)
class AnalysisPlan:
    formula: str
    test: str  # the tested term's label
    main: Hypothesis
    contrasts: tuple[Hypothesis, ...]  # empty if none is wanted, or the only one is the main test
    settings: TermSettings  # that term's groups, or values along it, at which proportions are reported
    matrices: FloatArray  # (settings, samples, columns of the main model)
    blocks: SampleBlocks | None
    notes: tuple[str, ...]

    @property
    def n_tested(self) -> int:
        """The main test's degrees of freedom."""
        return self.main.model.n_tested


def make_plan(
    formula: str,
    samples: SampleTable,
    asked: Question,
    *,
    dispersion_follows_mean: bool = True,
) -> AnalysisPlan:
    """Check that the samples can answer `test`, and build a design for it and for each of its contrasts."""
    table = samples.by_row()
    part, recipe = design_matrix(formula, table)
    advice = _advice(part, recipe, table)
    question = read_test(asked, part, recipe, table)
    blocks, notes = _find_blocks(part, recipe, question)
    _check_replicates(question, blocks, samples.names)
    means = _block_means(part.matrix, blocks) if blocks and not blocks.random else np.zeros_like(part.matrix)
    matrix = part.matrix - means
    matrix[:, np.abs(matrix).max(axis=0) <= _ROUNDING * np.abs(part.matrix).max(axis=0)] = 0.0
    basis = orthogonalise(matrix)
    _check_estimable(question, basis, blocks)
    rank, n_tested = basis.transform.shape[1], len(question.joint)
    used = rank + (len(blocks.labels) if blocks and not blocks.random else 0)
    if used >= len(matrix):
        raise OutofError(
            f"The formula has {used} coefficients for {len(matrix)} samples, which leaves nothing to show "
            "how samples vary. Cells are not replicates. Add samples, or drop terms."
        )
    # The dispersion is proportional to (mu (1 − mu))^exponent. An exponent of 1 keeps the spread constant on
    # the logit scale, which the test needs to hold its level where nuisance terms move the mean. Without such
    # terms, an exponent of ½ is less swayed by outliers.
    has_nuisance_terms = blocks is not None or rank != n_tested + 1
    exponent = 0.5 if dispersion_follows_mean and not has_nuisance_terms else 1.0
    codes = blocks.codes if blocks else np.zeros(len(matrix))

    def hypothesis(name: str, rows: FloatArray) -> tuple[Hypothesis, FloatArray]:
        """Rotate the basis so that the contrasts depend on its last columns alone."""
        moved = rows @ basis.transform
        directions, triangle = np.linalg.qr(moved.T, mode="complete")
        directions[:, : len(rows)] *= np.sign(triangle.diagonal())
        directions = np.roll(directions, -len(rows), axis=1)
        transform = basis.transform @ directions
        model = OutcomeDesign(
            matrix=np.ascontiguousarray(matrix @ transform),
            offset=np.array(part.offset),
            blocks=codes.astype(np.int64),
            n_blocks=len(blocks.labels) if blocks else 0,
            random=bool(blocks and blocks.random),
            n_tested=len(rows),
            exponent=exponent,
        )
        return Hypothesis(name, model, moved @ directions[:, -len(rows) :]), transform

    is_only_contrast = np.array_equal(list(question.contrasts.values()), question.joint) and n_tested == 1
    name = next(iter(question.contrasts)) if is_only_contrast else question.term.label
    main, transform = hypothesis(name, question.joint)
    wanted = question.contrasts if not is_only_contrast and asked.contrasts != "none" else {}
    singles = tuple(hypothesis(label, row[None])[0] for label, row in wanted.items())
    matrices = (question.matrices - means) @ transform
    label, notes = question.term.label, (*samples.notes, *notes, *advice)
    return AnalysisPlan(formula, label, main, singles, question.settings, matrices, blocks, notes)


def _advice(part: Part, recipe: Recipe, samples: pd.DataFrame) -> tuple[str, ...]:
    """On columns whose names suggest that the formula is not what was meant. It changes no model."""
    numeric = {name for name, levels in recipe.variables().fixed.items() if levels is None}
    for term in part.terms:
        if term.label in numeric:
            check_not_numbered_labels(term.label, part.matrix[:, term.columns[0]])
    return notes_on_ignored_donors(samples, recipe.components["cond"].formula.columns)


def _find_blocks(
    part: Part, recipe: Recipe, question: TestedTerm
) -> tuple[SampleBlocks | None, tuple[str, ...]]:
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
        return SampleBlocks(random[0].group, tuple(random[0].levels), random[0].codes, random=True), notes
    variables = recipe.components["cond"].fixed.variables
    # A factor is absorbed along with the intercept, so the question must leave both alone.
    asked = np.asarray(np.vstack([question.joint, *question.contrasts.values()]).any(axis=0))
    if asked[(part.matrix == 1).all(axis=0)].any():
        return None, notes
    factors = [
        (term, labels)
        for term in part.terms
        if not asked[list(term.columns)].any()
        and not part.containing(term)
        and term.label in variables
        and len(labels := variables[term.label].labels or ()) > 2
    ]
    if not factors:
        return None, notes
    term, labels = max(factors, key=lambda factor: len(factor[1]))
    # Each sample's level is read back from its row of the factor's columns.
    coding, _ = variables[term.label].coding(full=len(term.columns) == len(labels))
    level_of = {tuple(row): level for level, row in enumerate(np.asarray(coding).T)}
    codes = np.array([level_of[tuple(row)] for row in part.matrix[:, term.columns]])
    return SampleBlocks(term.label, labels, codes, random=False), notes


def _block_means(matrix: FloatArray, blocks: SampleBlocks) -> FloatArray:
    return np.asarray(pd.DataFrame(matrix).groupby(blocks.codes).transform("mean"))


def _check_replicates(question: TestedTerm, blocks: SampleBlocks | None, names: pd.Index) -> None:
    settings = question.settings
    if settings.values is not None and len(settings.values) != 2:  # a covariate that does not make two groups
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


def _check_estimable(question: TestedTerm, basis: Basis, blocks: SampleBlocks | None) -> None:
    rows = question.joint / np.where(basis.scales > 0, basis.scales, 1.0)
    if not basis.estimable(question.joint).all() or np.linalg.matrix_rank(rows) < len(rows):
        remedy = "Drop the term that it repeats, or add samples that tell them apart."
        if blocks and not blocks.random:
            remedy += f" If it is constant within each {blocks.name}, write (1 | {blocks.name})."
        raise OutofError(
            f"{question.term.label} is confounded with the other terms of the formula (or does not vary), so "
            f"its effect cannot be estimated. {remedy}"
        )
    for name, row in question.contrasts.items():
        if not (row.any() and basis.estimable(row[None]).all()):
            raise OutofError(
                f"The contrast {name!r} cannot be estimated: its groups have no samples, or are confounded "
                "with other terms. Leave it out, or add samples."
            )
