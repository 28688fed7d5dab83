"""Hamiltonian Monte Carlo for checking posteriors. It shares no code with `outof`, and approximates nothing.

Many chains advance together. The likelihoods are plain products and sums, for small numbers of trials.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numba
import numpy as np
from scipy.special import expit, gammaln

LOG_FACTORIALS = gammaln(np.arange(200) + 1.0)


@numba.njit(error_model="numpy")
def binomial(y, n, logit, _):
    """The log-likelihood without log C(n, y), and its slopes in both predictors."""
    return y * logit - n * np.logaddexp(0, logit), y - n / (1 + math.exp(-logit)), 0.0


@numba.njit(error_model="numpy")
def betabinomial(y, n, logit, log_phi):
    mean, rest, step = 1 / (1 + math.exp(-logit)), 1 / (1 + math.exp(logit)), math.exp(-log_phi)
    product, by_mean, by_step = 1.0, 0.0, 0.0
    for trial in range(n):
        earlier, share, sign = (trial, mean, 1) if trial < y else (trial - y, rest, -1)
        top, bottom = 1 / (share + earlier * step), 1 / (1 + trial * step)
        product *= bottom / top
        by_mean += sign * top
        by_step += earlier * top - trial * bottom
    return np.log(product), by_mean * mean * rest, -by_step * step


@numba.njit(error_model="numpy")
def cmb(y, n, logit, log_nu):
    """P(k) ∝ C(n, k)^ν exp(θk), with θ such that the mean is n μ."""
    nu, target = math.exp(log_nu), n / (1 + math.exp(-logit))
    shapes = (
        LOG_FACTORIALS[n // 2] + LOG_FACTORIALS[n - n // 2] - LOG_FACTORIALS[: n + 1] - LOG_FACTORIALS[n::-1]
    )
    heights, theta = np.exp(nu * shapes), max(nu, 0.3) * logit
    for _ in range(200):
        total = first = second = shape = mixed = 0.0
        odds, power = math.exp(theta), 1.0
        for k in range(n + 1):
            weight, gap = heights[k] * power, k - target
            total, first, second = total + weight, first + weight * gap, second + weight * gap * gap
            shape, mixed, power = shape + weight * shapes[k], mixed + weight * shapes[k] * gap, power * odds
        variance = second / total - (first / total) ** 2
        step = first / total / variance
        if not abs(step) > 1e-9:
            by_nu = shapes[y] - shape / total - mixed / total / variance * (y - target)
            value = nu * shapes[y] + theta * y - np.log(total)
            value -= LOG_FACTORIALS[n] - LOG_FACTORIALS[y] - LOG_FACTORIALS[n - y]
            return value, (y - target) / variance * target * (1 - target / n), nu * by_nu
        theta -= step / (1 + abs(step) * math.sqrt(variance) / 3)
    return np.nan, 0.0, 0.0


@numba.njit(error_model="numpy")
def every_row(family, successes, trials, predictors):
    """Log-likelihoods (chains, rows), and their slopes in the mean, dispersion and any extra zeros."""
    values, slopes = np.zeros(predictors.shape[1:]), np.zeros(predictors.shape)
    for chain in range(values.shape[0]):
        for row in np.flatnonzero(successes >= 0):
            y, n = successes[row], trials[row]
            value, by_mean, by_dispersion = family(y, n, predictors[0, chain, row], predictors[1, chain, row])
            value, share = value + LOG_FACTORIALS[n] - LOG_FACTORIALS[y] - LOG_FACTORIALS[n - y], 1.0
            if len(predictors) == 3:
                zero = 1 / (1 + math.exp(-predictors[2, chain, row]))
                ordinary = (1 - zero) * math.exp(value)
                share = ordinary / (ordinary + zero * (y == 0))
                value, slopes[2, chain, row] = np.log(ordinary + zero * (y == 0)), 1 - share - zero
            values[chain, row] = value
            slopes[0, chain, row], slopes[1, chain, row] = share * by_mean, share * by_dispersion
    return values, slopes


@dataclass
class Block:
    """Adds `effects @ design.T` to one predictor. A level's effects are `root(θ) @ z`, z ~ N(0, 1)."""

    predictor: int
    design: np.ndarray  # (rows, levels × effects a level)
    root: Callable  # θ (chains, size) to (chains, effects a level, standard normals a level)
    size: int = 0
    log_prior: Callable = lambda theta: np.zeros(len(theta))
    mean: np.ndarray | float = 0.0
    flat: bool = False  # z has a flat prior

    def __post_init__(self):
        _, effects, self.normals = self.root(np.zeros((1, self.size))).shape
        self.width = self.size + self.design.shape[1] // effects * self.normals

    def split(self, position):
        return position[:, : self.size], position[:, self.size :].reshape(len(position), -1, self.normals)

    def effects(self, position):
        theta, normals = self.split(position)
        return self.mean + (normals @ self.root(theta).mT).reshape(len(position), -1)

    def prior_and_gradient(self, position, scores):
        """The gradient takes in the likelihood's, given its `scores` in the predictor."""
        theta, normals = self.split(position)
        by_effect = (scores @ self.design).reshape(*normals.shape[:2], -1)
        root, log_prior, gradient = self.root(theta), self.log_prior(theta), np.empty_like(position)
        gradient[:, self.size :] = (by_effect @ root - normals * (not self.flat)).reshape(len(position), -1)
        for index, nudge in enumerate(1e-6 * np.eye(self.size)):
            change = (by_effect @ (self.root(theta + nudge) - root) * normals).sum(axis=(1, 2))
            gradient[:, index] = (change + self.log_prior(theta + nudge) - log_prior) / 1e-6
        return log_prior - (normals**2).sum(axis=(1, 2)) / 2 * (not self.flat), gradient


@dataclass
class Model:
    family: Callable
    successes: np.ndarray  # −1 where missing
    trials: np.ndarray
    blocks: list[Block]

    def split(self, position):
        return np.split(position, np.cumsum([block.width for block in self.blocks])[:-1], axis=1)

    def predictors(self, position):
        count = max(2, *(block.predictor + 1 for block in self.blocks))
        predictors = np.zeros((count, len(position), len(self.trials)))
        for block, own in zip(self.blocks, self.split(position), strict=True):
            predictors[block.predictor] += block.effects(own) @ block.design.T
        return predictors

    def rows(self, position):
        return every_row(self.family, self.successes, self.trials, self.predictors(position))

    def log_density(self, position):
        values, scores = self.rows(position)
        pairs = zip(self.blocks, self.split(position), strict=True)
        priors, gradients = zip(
            *(block.prior_and_gradient(own, scores[block.predictor]) for block, own in pairs), strict=True
        )
        return values.sum(axis=1) + sum(priors), np.hstack(gradients)


def sample(model, rng, chains=96, draws=1400, warm_up=200):
    """(draws, chains, parameters). The metric and the step size are tuned in the warm-up, then held."""
    size = sum(block.width for block in model.blocks)
    position, metric, step, kept = 0.02 * rng.standard_normal((chains, size)), 0.3 * np.eye(size), 0.05, []
    value, gradient = model.log_density(position)
    for iteration in range(warm_up + draws):
        # Some chains take short steps each time, to enter and leave the narrow parts of the posterior.
        lengths = step * rng.choice([0.1, 0.4, 0.8, 1.0, 1.0, 1.2], (chains, 1))
        momentum = rng.standard_normal((chains, size))
        energy, trial, trial_gradient = (momentum**2).sum(axis=1) / 2 - value, position, gradient
        with np.errstate(all="ignore"):
            for _ in range(int(np.clip(rng.uniform(1.2, 2.6) / step, 2, 16))):
                momentum = momentum + lengths / 2 * (trial_gradient @ metric)
                trial = trial + lengths * (momentum @ metric.T)
                trial_value, trial_gradient = model.log_density(trial)
                momentum = momentum + lengths / 2 * (trial_gradient @ metric)
            accepted = np.log(rng.random(chains)) < energy - (momentum**2).sum(axis=1) / 2 + trial_value
        accepted &= np.isfinite(trial_value + trial_gradient.sum(axis=1))
        position, value = np.where(accepted[:, None], trial, position), np.where(accepted, trial_value, value)
        gradient = np.where(accepted[:, None], trial_gradient, gradient)
        kept.append(position)
        if iteration < warm_up:
            step *= math.exp((accepted.mean() - 0.85) * (2 if iteration < 0.85 * warm_up else 0.3))
            if iteration in (25, 50, 90, 140):
                covariance = np.cov(np.vstack(kept[iteration // 2 :]).T)
                metric = np.linalg.cholesky(covariance + 0.01 * np.diag(covariance.diagonal()))
    return np.array(kept[warm_up:])


def probabilities(model, position):
    return expit(model.predictors(position)[0])
