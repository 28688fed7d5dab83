"""What one check of a fit finds: a sentence, with an estimate and a p-value where it has them."""

from dataclasses import dataclass

import numpy as np

from outof.arrays import FloatArray

LEVEL = 0.05  # at which a check speaks up


@dataclass(frozen=True)
class Verdict:
    """A test has a p-value; a rule of thumb may ask for `caution`; a measure has only an estimate."""

    sentence: str
    estimate: float = np.nan
    p_value: float = np.nan
    caution: bool | None = None
    labels: tuple[object, ...] = ()  # of the rows or groups that it names

    def status(self, tests: int) -> str:
        """A "problem" stays one after allowing for the number of tests."""
        if not np.isnan(self.p_value):
            if self.p_value < LEVEL / tests:
                return "problem"
            return "caution" if self.p_value < LEVEL else "ok"
        if self.caution is not None:
            return "caution" if self.caution else "ok"
        return "skipped" if np.isnan(self.estimate) else "measure"


def smallest(p_values: FloatArray) -> tuple[int, float]:
    """Which is the smallest, and Bonferroni's p-value for it; NaN if there is none."""
    if not (known := np.isfinite(p_values)).any():
        return 0, np.nan
    best = int(np.nanargmin(p_values))
    return best, float(min(p_values[best] * known.sum(), 1))
