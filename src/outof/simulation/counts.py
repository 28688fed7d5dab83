"""Counts simulated from a fit or a posterior, as a table."""

import numpy as np
import pandas as pd

from outof.errors import OutofError, check_choice, warn
from outof.estimands.evaluator import Evaluator
from outof.estimands.rows import TargetRows
from outof.validation import check_count, generator

_MOST_COUNTS = 200_000_000  # 1.6 GB


def simulated_counts(
    evaluator: Evaluator, n_sim: int, newdata: object, random: str, seed: int | None
) -> pd.DataFrame:
    """A column a simulation, of integers unless some are missing."""
    check_count("n_sim", n_sim)
    check_choice("random", random, ("new", "estimated", "zero"))
    rows = TargetRows(evaluator.design, newdata)
    if n_sim * len(rows.trials) > _MOST_COUNTS:
        raise OutofError(
            f"n_sim={n_sim:,} for {len(rows.trials):,} rows makes more than {_MOST_COUNTS:,} counts. "
            "Simulate in batches."
        )
    counts = evaluator.draw_counts(rows, random, n_sim, generator(seed))
    evaluator.design.warn_of_unmodelled_clusters()
    if above := int((counts > rows.trials).sum()):
        warn(
            f"{above:,} of the {counts.size:,} simulated counts went above n, since the "
            f'{evaluator.likelihood.family.title} has no upper end. family="cmb" has one.'
        )
    table = rows.table(counts.T, (f"sim_{number + 1}" for number in range(n_sim)))
    return table.astype(np.int64) if (table.to_numpy() < np.iinfo(np.int64).max).all() else table
