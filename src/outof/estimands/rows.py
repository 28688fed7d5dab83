"""The rows that a prediction or a simulation is for: those fitted, or new ones."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from outof.arrays import FloatArray
from outof.errors import OutofError
from outof.formula import Design, Part, as_frame
from outof.formula.columns import spread


@dataclass(frozen=True)
class TargetRows:
    design: Design
    newdata: object = None

    def parts(self, labelled: bool = True, components: Iterable[str] | None = None) -> dict[str, Part]:
        """Without `labelled`, new rows need no columns for the groupings."""
        if self.newdata is None:
            return {name: self.design.parts[name] for name in components or self.design.parts}
        return self.design.recipe.parts(self.newdata, labelled, components)

    @cached_property
    def trials(self) -> FloatArray:
        """NaN where an unbounded family has none."""
        if self.newdata is None:
            return self.design.counts.trials
        if self.design.recipe.total is None:
            return np.full(len(self._index), np.nan)
        if (trials := self.design.recipe.trials(self.newdata)) is None:
            raise OutofError(
                "A count needs the trials of the new rows. Add their column to newdata; for trials that "
                'were given as an array it is "(trials)".'
            )
        return trials

    @property
    def denominators(self) -> FloatArray | float:
        """Between counts and proportions. A count with no trials stands for its own proportion."""
        return 1.0 if self.design.recipe.total is None else np.where(self.trials > 0, self.trials, np.nan)

    def table(self, values: FloatArray, columns: Iterable[str]) -> pd.DataFrame:
        """From (rows, columns), on the index of the input, with NaN in any row that the fit dropped."""
        if self.newdata is None:
            values = spread(values, self.design.used)
        return pd.DataFrame(values, self._index, list(columns))

    @cached_property
    def _index(self) -> pd.Index:
        return self.design.index if self.newdata is None else as_frame(self.newdata).index
