"""Joint draws of the hyperparameters and the latent field."""

from dataclasses import dataclass

import numpy as np

from outof.arrays import FloatArray, IntArray
from outof.errors import OutofError
from outof.posterior.functions import Functions
from outof.posterior.hyperparameters.designs import squared_distances
from outof.posterior.solution import Solution

MAX_VALUES = 2 * 10**8


@dataclass(frozen=True)
class Block:
    """The draws whose field comes from one station."""

    positions: IntArray
    hyper: FloatArray  # the station's
    latent: FloatArray


@dataclass(frozen=True)
class Draws:
    solution: Solution
    hyper: FloatArray  # (draws, hyperparameters)
    blocks: tuple[Block, ...]

    def of(self, functions: Functions, rng: np.random.Generator | None = None) -> FloatArray:
        """(draws, functions). With `rng`, each new level gets an effect of its own; otherwise zero."""
        problem = self.solution.problem
        check_size(len(self.hyper), len(functions))
        values = functions.constant(problem, self.hyper)
        for block in self.blocks:
            values[block.positions] += functions.linear(problem, block.hyper).at(block.latent)
        if rng and any((own.codes < 0).any() for own in functions.effects):
            values += self.unseen_sds(functions) * rng.standard_normal(values.shape)
        return values

    def unseen_sds(self, functions: Functions) -> FloatArray:
        sds = np.empty((len(self.hyper), len(functions)))
        for block in self.blocks:
            sds[block.positions] = np.sqrt(functions.unseen_variance(self.solution.problem, block.hyper))
        return sds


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
            latent = gaussian.mean + gaussian.factor.colour(
                rng.standard_normal((len(positions), len(gaussian.mean)))
            )
        blocks.append(Block(positions, station.hyper, latent))
    return Draws(solution, hyper, tuple(blocks))


def check_size(count: int, width: int) -> None:
    if count * width > MAX_VALUES:
        raise OutofError(
            f"{count:,} draws of {width:,} quantities are past the limit of {MAX_VALUES:,} values. "
            f"Ask for at most {MAX_VALUES // width:,} draws."
        )
