"""Data sets drawn from a posterior, or from its priors, to set beside the observed one."""

from dataclasses import dataclass

import numpy as np

from outof.arrays import Counts, FloatArray, IntArray
from outof.posterior.draws import draw, draw_prior
from outof.posterior.joint import JointPosterior

_REPLICATES = (50, 1000)  # the fewest and the most
_COUNTS_DRAWN = 1_000_000  # between those, this bounds the time and memory
_MOST_ROWS = 80_000  # weights are spread over about this many copies at most


@dataclass(frozen=True)
class Replicates:
    """A row of the data stands as often as it occurred, or else with a weight."""

    rows: IntArray  # of the data
    observed: Counts
    predictors: FloatArray  # (predictors, replicates × rows)
    counts: FloatArray  # (replicates, rows)

    @staticmethod
    def of(joint: JointPosterior, rng: np.random.Generator, prior: bool = False) -> "Replicates":
        bayesian = joint.bayesian
        copies = np.ceil(bayesian.weights * min(_MOST_ROWS / bayesian.weights.sum(), 1)).astype(int)
        rows = np.repeat(np.arange(len(copies)), copies)
        counts = bayesian.model.counts.take(rows)
        observed = Counts(counts.successes, counts.trials, counts.frequencies / copies[rows])
        draws = (draw_prior if prior else draw)(
            joint, int(np.clip(_COUNTS_DRAWN // len(rows), *_REPLICATES)), rng
        )
        predictors = draws.predictors(rows)
        drawn = bayesian.likelihood.draw(rng, np.tile(counts.trials, len(draws)), predictors)
        return Replicates(rows, observed, predictors, drawn.reshape(len(draws), -1))
