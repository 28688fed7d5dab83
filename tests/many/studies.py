"""Simulated counts for the tests of many outcomes."""

import numpy as np
import pandas as pd
from scipy.special import expit, softmax


def two_groups(per_group):
    return pd.DataFrame({"x": np.repeat(["a", "b"], per_group)})


def outcomes(seed, samples=8, count=60, effect=0.0, rho=0.05, trials=(20, 80), shifts=0.0):
    """Beta-binomial successes and trials. The effect falls on the second half of the samples."""
    rng = np.random.default_rng(seed)
    n = rng.integers(*trials, (samples, count))
    mu = expit(rng.normal(0, 1, count) + effect * (np.arange(samples)[:, None] >= samples / 2) + shifts)
    return rng.binomial(n, rng.beta(mu * (1 / rho - 1), (1 - mu) * (1 / rho - 1))), n


def census(seed, groups="aaaabbbb", folds=None, types=8, spread=0.25):
    """A wide table and its samples. `folds` multiplies some types in the last group."""
    rng = np.random.default_rng(seed)
    names = pd.Index([f"s{number}" for number in range(len(groups))], name="sample")
    samples = pd.DataFrame({"x": list(groups)}, index=names)
    level = np.log(np.geomspace(0.3, 0.01, types)) + rng.normal(0, spread, (len(groups), types))
    for kind, fold in (folds or {}).items():
        level[samples["x"] == groups[-1], kind] += np.log(fold)
    counts = rng.multinomial(rng.integers(1000, 3000, len(groups)), softmax(level, axis=1))
    return pd.DataFrame(counts, names, [f"t{kind}" for kind in range(types)]), samples


def long_table(counts, samples):
    long = counts.rename_axis(columns="kind").stack().rename("cells").reset_index()
    return long[long["cells"] > 0].join(samples, on="sample")


def cell_table(counts, samples):
    long = long_table(counts, samples)
    return long.loc[long.index.repeat(long["cells"])].drop(columns="cells").reset_index(drop=True)


def survey(seed, sizes, types=40):
    """A sparse table, as of species at sites, whose groups do not differ. Most counts are 0."""
    rng, size = np.random.default_rng(seed), sum(sizes)
    is_present = rng.random((size, types)) < np.geomspace(0.9, 0.04, types)
    means = rng.lognormal(1.5, 1, types) * rng.lognormal(0, 0.7, (size, 1)) * rng.gamma(1, 1, (size, types))
    counts = pd.DataFrame(rng.poisson(means * is_present)).add_prefix("t")
    counts["t0"] += 1  # so that every sample has some
    return counts, pd.DataFrame({"x": np.repeat(list("abc")[: len(sizes)], sizes)})
