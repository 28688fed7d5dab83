"""Time and peak memory of large fits, each in a process of its own.

    python benchmarks/scaling.py [-k TEXT]

Each workload is fitted at the defaults, to its table of coefficients, at two sizes a factor of ten apart.
"""

import argparse
import multiprocessing
import re
import resource
import time
import warnings

import numpy as np
import pandas as pd
from peers.workloads import draw_beta_binomial

import outof

# Name: family, terms, and the larger size's rows, levels of g and levels of h.
WORKLOADS = {
    "fixed": ("betabinomial", "x + arm", 2_000_000, 10, 10),
    "cmb_mixed": ("cmb", "x + arm + (1 | g)", 200_000, 10_000, 10),
    "slopes": ("betabinomial", "x + arm + (1 + x | g)", 200_000, 10_000, 10),
    "intercepts": ("betabinomial", "x + arm + (1 | g)", 5_000_000, 100_000, 10),
    "crossed": ("binomial", "x + arm + (1 | g) + (1 | h)", 500_000, 20_000, 2_000),
}


def table(family, rows, groups, others):
    rng = np.random.default_rng(1)
    x, n = rng.normal(size=rows), rng.integers(10, 100, rows)
    arm, g, h = (rng.integers(levels, size=rows) for levels in (3, groups, others))
    eta = -0.4 + 0.3 * arm + rng.normal(0, 0.5, groups)[g] + rng.normal(0, 0.2, others)[h]
    eta += (0.5 + rng.normal(0, 0.2, groups)[g]) * x
    y = draw_beta_binomial(rng, n, eta, 1e-6 if family == "binomial" else 0.05)
    return pd.DataFrame(
        {"y": y, "n": n, "x": x, "arm": pd.Categorical.from_codes(arm, list("abc")), "g": g, "h": h}
    )


def measure(family, terms, *sizes):
    warnings.simplefilter("ignore", outof.OutofWarning)
    formula = f"cbind(y, n - y) ~ {terms}"
    outof.fit(formula, table(family, 2000, 100, 60), family).fixef()
    data, start = table(family, *sizes), time.perf_counter()
    fit = outof.fit(formula, data, family)
    fitted = time.perf_counter()
    fit.fixef()
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return (
        f"fit {fitted - start:.3g} s, table {time.perf_counter() - fitted:.2g} s, {gigabytes:.2f} GB",
        fit.converged,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="a regular expression on a workload's name")
    pattern = parser.parse_args().k
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, (family, terms, *largest) in WORKLOADS.items():
            for share in (10, 1) if re.search(pattern, name) else ():
                sizes = [max(size // share, 10) for size in largest]
                figures, converged = pool.apply(measure, (family, terms, *sizes))
                print(
                    f"{name}, {sizes[0]:,} rows: {figures}{'' if converged else ', NOT CONVERGED'}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
