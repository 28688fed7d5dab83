"""Joint draws of the hyperparameters and the latent field."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from outof.arrays import FloatArray, IntArray
from outof.errors import OutofError
from outof.estimands.estimand import Combination, Estimand, Function, LinearPredictor, RandomVariance
from outof.posterior.hyperparameters.designs import squared_distances
from outof.posterior.solution import Solution
from outof.terms.draws import EffectSampler

MAX_VALUES = 2 * 10**8
_ROUNDED_TO_A_LIMIT = 700.0  # stands for the link of a drawn proportion that rounds to 0 or 1
# Draws for a summary: enough for a 2.5% quantile within 0.02 sd, or fewer where many values are drawn.
_DRAWS, _LEAST_DRAWS, _AFFORDABLE_VALUES = 20_000, 2_000, 10**7


@dataclass(frozen=True)
class _NodeDraws:
    """The draws whose field comes from one station."""

    positions: IntArray
    hyper: FloatArray  # the station's
    latent: FloatArray


@dataclass(frozen=True)
class Draws:
    solution: Solution
    hyper: FloatArray  # (draws, hyperparameters)
    blocks: tuple[_NodeDraws, ...]
    rng: np.random.Generator  # for the effects of new levels, and for counts

    def __len__(self) -> int:
        return len(self.hyper)

    def of(self, estimand: Estimand) -> FloatArray:
        """(draws, values)"""
        check_size(len(self), len(estimand))
        if isinstance(estimand, LinearPredictor):
            return self._linear_predictor(estimand)
        if isinstance(estimand, RandomVariance):
            problem, variances = self.solution.problem, np.empty((len(self), len(estimand)))
            for block in self.blocks:
                variances[block.positions] = problem.field.new_level_variances(
                    estimand.effects, problem.theta(block.hyper)
                )
            return variances
        assert isinstance(estimand, Function | Combination)
        values = estimand.apply(*map(self.of, estimand.inputs))
        return np.where(np.isinf(values), np.copysign(_ROUNDED_TO_A_LIMIT, values), values)

    def counts(self, predictors: Sequence[LinearPredictor], trials: FloatArray) -> FloatArray:
        """(draws, rows): a new count from each draw of every component's predictor."""
        values = np.array([self.of(predictor).ravel() for predictor in predictors])
        counts = self.solution.problem.likelihood.draw(self.rng, np.tile(trials, len(self)), values)
        return counts.reshape(len(self), -1)

    def _linear_predictor(self, predictor: LinearPredictor) -> FloatArray:
        problem = self.solution.problem
        values = problem.constant(predictor, self.hyper)
        for block in self.blocks:
            values[block.positions] += problem.loadings(predictor, block.hyper).at(block.latent)
        for term, rows in predictor.effects.items():
            if (new := ~rows.seen).any():
                numbered = replace(rows, codes=np.unique(rows.codes * new, return_inverse=True)[1])
                for block in self.blocks:
                    theta = problem.theta(block.hyper)[problem.field.theta_spans[term]]
                    values[block.positions] += EffectSampler(term, numbered, theta, new).draw(
                        self.rng, len(block.positions)
                    )
        return values


def draw(solution: Solution, count: int, rng: np.random.Generator) -> Draws:
    """The hyperparameters from their marginal, and the field as it is at the nearest station."""
    problem, design, fine = solution.problem, solution.hyper_design, solution.fine
    check_size(count, problem.field.size)
    hyper = fine.hyper[rng.choice(len(fine.hyper), count, p=fine.weights)]
    sampled = solution.sample.blocks if solution.sample else {}
    usable = np.array(list(sampled) or [index for index, own in enumerate(design.stations) if own.sites])
    places, nearest = design.frame.standardise(design.places[usable]), []
    for piece in np.array_split(design.frame.standardise(hyper), 1 + count // 2048):
        nearest.append(usable[squared_distances(piece, places).argmin(axis=1)])
    homes, blocks = np.concatenate(nearest), []
    for index in np.unique(homes):
        positions, station = np.flatnonzero(homes == index), design.stations[index]
        if sampled:
            latent = rng.choice(sampled[index][0], len(positions), p=sampled[index][1])
        else:
            gaussian = station.approximation(problem).gaussian
            latent = gaussian.mean + gaussian.deviations(rng, len(positions))
        blocks.append(_NodeDraws(positions, station.hyper, latent))
    return Draws(solution, hyper, tuple(blocks), rng)


def enough_draws(solution: Solution, width: int) -> Draws:
    """For summaries of `width` values. Seeded, so that the same question gets the same answer."""
    size = solution.problem.field.size
    count = int(np.clip(_AFFORDABLE_VALUES // max(width, size), _LEAST_DRAWS, _DRAWS))
    return draw(solution, min(count, MAX_VALUES // size), np.random.default_rng(0))


def check_size(count: int, width: int) -> None:
    if count * width > MAX_VALUES:
        raise OutofError(
            f"{count:,} draws of {width:,} quantities are past the limit of {MAX_VALUES:,} values. "
            f"Ask for at most {MAX_VALUES // width:,} draws."
        )
