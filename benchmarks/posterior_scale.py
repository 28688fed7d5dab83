"""Times the posterior of 50,000 rows in 2,000 groups against the maximum-likelihood fit of the same model.

    python benchmarks/posterior_scale.py

Both sides are warm and run from the data frame to their summaries. The target is a ratio of 10 or less.
"""

import sys
import time

import numpy as np
from peers.workloads import grouped

import outof

FORMULA = "cbind(y, n - y) ~ x + arm + (1 | g)"
TARGET = 10


def best_time(run):
    times = []
    for _ in range(4):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def ratio(family):
    data = grouped(np.random.default_rng(1), 50_000, 2000, (10, 100), family)

    def posterior():
        result = outof.bayes(FORMULA, data, family)
        return result.summary_fixed, result.summary_hyperpar

    fitting = best_time(lambda: outof.fit(FORMULA, data, family, inference="asymptotic").fixef())
    integrating = best_time(posterior)
    print(f"{family}: posterior {integrating:.2f} s, fit {fitting:.2f} s, ratio {integrating / fitting:.1f}")
    return integrating / fitting


if __name__ == "__main__":
    sys.exit(max(map(ratio, sys.argv[1:] or ["betabinomial", "binomial", "cmb"])) > TARGET)
