"""Tables of simulated counts."""

import warnings

import numpy as np
import pandas as pd

from outof.arrays import FloatArray
from outof.errors import OutofError, OutofWarning
from outof.formula import Design, as_frame
from outof.formula.columns import spread
from outof.inference.fitted import Fitted
from outof.inference.resampling import Sampler
from outof.validation import check_count, generator

_MOST_COUNTS = 200_000_000


def check_has_distribution(fitted: Fitted) -> None:
    if fitted.options.is_quasi:
        raise OutofError('The quasi-binomial has no distribution to draw from. Use family="betabinomial".')


def draw_counts(sampler: Sampler, n_sim: int, seed: int | None) -> FloatArray:
    """(rows, simulations). The first simulations do not depend on how many follow."""
    check_count("n_sim", n_sim)
    rows, rng = len(sampler.trials), generator(seed)
    if n_sim * rows > _MOST_COUNTS:
        raise OutofError(
            f"n_sim={n_sim:,} for {rows:,} rows makes more than {_MOST_COUNTS:,} counts. Simulate in batches."
        )
    counts = np.empty((n_sim, rows))
    for out in counts:
        out[:] = sampler.draw(rng)
    if above := int((counts > sampler.trials).sum()):
        warnings.warn(
            f"{above:,} of the {counts.size:,} simulated counts went above n, since the "
            f'{sampler.likelihood.family.title} has no upper end. family="cmb" has one.',
            OutofWarning,
            stacklevel=3,
        )
    return counts.T


def counts_table(counts: FloatArray, design: Design, newdata: object) -> pd.DataFrame:
    """On the index of `newdata`, or else of the design's input. Integers, unless some are missing."""
    if newdata is None:
        counts, index = spread(counts, design.used), design.index
    else:
        index = as_frame(newdata).index
    columns = [f"sim_{number + 1}" for number in range(counts.shape[1])]
    return pd.DataFrame(counts.astype(np.int64) if (counts < 2.0**63).all() else counts, index, columns)
