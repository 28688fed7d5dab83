"""How often `check()` finds autocorrelation, in correct models and in faulty ones.

python autocorrelation_rates.py [-k PATTERN] [--runs N] [--seed N]
"""

import argparse
import re
import warnings
import zlib

import numpy as np
import pandas as pd
from scipy.special import expit

import outof


def panel(rng, units=1, times=60, n=20, mean=-0.5, sd=0.0, series_sd=0.0, corr=0.0, season=0.0, burst=1.0):
    series = rng.normal(size=(units, times))
    series[:, times // 2 : times // 2 + 10] *= burst
    for time in range(1, times):
        series[:, time] = corr * series[:, time - 1] + np.sqrt(1 - corr**2) * series[:, time]
    unit, time = np.divmod(np.arange(units * times), times)
    logit = mean + rng.normal(0, sd, units)[unit] + series_sd * series.ravel() + season * (time % 12 == 0)
    return pd.DataFrame({"y": rng.binomial(n, expit(logit)), "n": n, "t": time, "id": unit})


# The terms, the family and the data.
DESIGNS = {
    "60 times": ("t", "binomial", {}),
    "20 times, a cubic trend fitted": ("poly(t, 3)", "betabinomial", {"times": 20, "series_sd": 0.5}),
    "60 times, overdispersion ignored": ("t", "binomial", {"series_sd": 0.8}),
    "60 times, 10 of them with five times the sd": (
        "t",
        "betabinomial",
        {"n": 2000, "series_sd": 0.1, "burst": 5},
    ),
    "300 times, rare events": ("t", "binomial", {"times": 300, "n": 1, "mean": -3}),
    "30 units at 5 times": ("t + (1 | id)", "binomial", {"units": 30, "times": 5, "sd": 0.7}),
    "the same, with fixed ids": ("t + factor(id)", "binomial", {"units": 30, "times": 5, "sd": 0.7}),
    "200 units at 4 times, binary": (
        "t + (1 | id)",
        "binomial",
        {"units": 200, "times": 4, "sd": 1.5, "n": 1},
    ),
    "100 times, ar1": ("t + ar1(t)", "binomial", {"times": 100, "n": 200, "series_sd": 0.4, "corr": 0.6}),
    "10 units at 12 times, ar1": (
        "t + ar1(t + 0 | id)",
        "binomial",
        {"units": 10, "times": 12, "n": 50, "series_sd": 0.6, "corr": 0.6},
    ),
    "fault: 60 times, correlation 0.6": ("t", "betabinomial", {"n": 100, "series_sd": 0.5, "corr": 0.6}),
    "fault: 30 units at 8 times, correlation 0.6": (
        "t + (1 | id)",
        "betabinomial",
        {"units": 30, "times": 8, "n": 50, "sd": 0.7, "series_sd": 0.6, "corr": 0.6},
    ),
    "fault: 144 times, ar1 without the season": (
        "ar1(t)",
        "binomial",
        {"times": 144, "n": 500, "series_sd": 0.2, "corr": 0.6, "season": 0.6},
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="")
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore", outof.OutofWarning)
    for name, (terms, family, design) in DESIGNS.items():
        if re.search(options.k, name):
            rng = np.random.default_rng([options.seed, zlib.crc32(name.encode())])
            by = "id" if design.get("units") else None
            fits = (
                outof.fit(f"cbind(y, n - y) ~ {terms}", panel(rng, **design), family)
                for _ in range(options.runs)
            )
            checks = (fit.check(seed, time="t", by=by) for seed, fit in enumerate(fits))
            rate = np.mean([table.loc["autocorrelation", "p_value"] < 0.05 for table in checks])
            print(f"| {name} | {rate:.1%} |", flush=True)


if __name__ == "__main__":
    main()
