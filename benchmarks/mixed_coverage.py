"""How often 95% intervals cover the truth in small binary clusters, at the defaults and by Laplace.

python benchmarks/mixed_coverage.py [--studies 400] [--jobs N]
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import outof


def nested_pairs(rng):
    """300 pairs in 100 groups."""
    pair = np.arange(600) // 2
    group, x = pair // 3, rng.normal(size=600)
    eta = -3.5 + group % 2 + 0.5 * x + rng.normal(0, 1, 100)[group] + rng.normal(0, 2, 300)[pair]
    data = {"y": rng.binomial(1, expit(eta)), "group": group, "pair": pair, "x": x, "arm": group % 2}
    truth = {"intercept": -3.5, "arm": 1, "x": 0.5, "sd of pairs": 2, "sd of groups": 1}
    return "y ~ arm + x + (1 | group:pair) + (1 | group)", data, truth


def slopes_in_fours(rng):
    """300 clusters of four."""
    group, x = np.arange(1200) // 4, rng.normal(size=1200)
    eta = -1.5 + group % 2 + rng.normal(0, 2, 300)[group] + (0.5 + rng.normal(0, 1, 300)[group]) * x
    data = {"y": rng.binomial(1, expit(eta)), "group": group, "x": x, "arm": group % 2}
    truth = {"intercept": -1.5, "arm": 1, "x": 0.5, "sd of intercepts": 2, "sd of slopes": 1}
    return "y ~ arm + x + (x | group)", data, truth


def covered(design, nagq, seed):
    formula, data, truth = design(np.random.default_rng(seed))
    with warnings.catch_warnings(action="ignore", category=outof.OutofWarning):
        fit = outof.fit(formula, data, "binomial", nagq=nagq)
        limits = pd.concat([fit.fixef(), fit.varcorr().iloc[:2]])[["lower", "upper"]].to_numpy()
    return {
        name: low <= value <= high for (name, value), (low, high) in zip(truth.items(), limits, strict=True)
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=400)
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    with ProcessPoolExecutor(args.jobs) as pool:
        for design in (nested_pairs, slopes_in_fours):
            shares = {
                method: pd.DataFrame(pool.map(partial(covered, design, nagq), range(args.studies))).mean()
                for method, nagq in (("default", "auto"), ("Laplace", 1))
            }
            print(design.__name__, (100 * pd.DataFrame(shares).T).round(1), sep="\n", flush=True)


if __name__ == "__main__":
    main()
