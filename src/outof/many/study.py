"""An analysis of many outcomes with all that was asked of it, as results, plots and reports read it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import pandas as pd

from outof.data.counts.matrix import CountMatrix
from outof.data.counts.wide import CellCounts
from outof.estimands.settings import beside
from outof.formula import complete_rows, design_matrix
from outof.many.analysis import Analysis
from outof.many.overall import overall_test
from outof.many.question import Question, SampleDesign, TestedTerm, read_test

Counts = TypeVar("Counts", CountMatrix, CellCounts)


def with_complete_samples(counts: Counts, formula: str) -> tuple[Counts, dict[str, str]]:
    """Without the samples that lack a covariate, and the flag that says so."""
    complete, dropped = complete_rows(formula, counts.samples.by_row())
    if not dropped:
        return counts, {}
    sentence = f"The tests leave out {dropped[0]}; fill in or remove such samples to silence this."
    return counts.of_samples(complete), {"rows_dropped": sentence}


def copy_of(table: pd.DataFrame) -> pd.DataFrame:
    """Column by column, since pandas's own copy also merges the columns, which takes thrice the memory."""
    columns = {name: column.array.copy() for name, column in table.items()}
    return pd.DataFrame(columns, table.index.copy(), copy=False)


@dataclass(frozen=True)
class Study:
    """What takes time, and is not needed for the main table, is computed on first use."""

    analysis: Analysis
    question: Question
    lineages: Analysis | None = None

    @cached_property
    def design(self) -> SampleDesign:
        samples = self.analysis.source.samples.by_row()
        return SampleDesign(*design_matrix(self.analysis.job.plan.formula, samples), samples)

    @cached_property
    def tested(self) -> TestedTerm:
        return read_test(self.question, self.design.part, self.design.recipe, self.design.samples)

    @cached_property
    def overall(self) -> pd.DataFrame:
        return overall_test(self.analysis, self.design, self.tested)

    @property
    def has_contrasts(self) -> bool:
        """Whether they add anything to the main table."""
        is_asked = self.question.has_weights or self.question.by is not None
        return is_asked or (len(self.tested.joint) > 1 and not self.analysis.contrasts.empty)

    def contrasts(self) -> pd.DataFrame:
        """With the levels of `by=` in a column of their own, as `Means.contrast` gives them."""
        table = copy_of(self.analysis.contrasts)
        if self.question.by is None:
            return table
        names, levels = zip(*self.tested.by_rows, strict=True)
        repeats = len(table) // len(names)
        table["contrast"] = np.tile(np.array(names, dtype=object), repeats)
        column = pd.DataFrame({self.question.by: levels * repeats}, table.index)
        table = beside(column, table)
        table.insert(0, "contrast", table.pop("contrast"))
        return table

    def of_lineages(self) -> "Study | None":
        return None if self.lineages is None else replace(self, analysis=self.lineages, lineages=None)
