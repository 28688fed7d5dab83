"""Times the posterior of 50,000 rows in 2,000 groups against the maximum-likelihood fit of the same model.

    python benchmarks/posterior_scale.py

Both sides are warm and run from the data frame to their summaries. The target is a ratio of 10 or less.
"""

import sys

import numpy as np
from peers.workloads import grouped
from speed import best_time

import outof

FORMULA = "cbind(y, n - y) ~ x + arm + (1 | g)"
TARGET = 10


def ratio(family):
    data = grouped(np.random.default_rng(1), 50_000, 2000, (10, 100), family)

    def posterior():
        result = outof.bayes(FORMULA, data, family)
        return result.summary_fixed, result.summary_hyperpar

    fitting, _ = best_time(lambda: outof.fit(FORMULA, data, family, inference="asymptotic").fixef())
    integrating, _ = best_time(posterior)
    print(f"{family}: posterior {integrating:.2f} s, fit {fitting:.2f} s, ratio {integrating / fitting:.1f}")
    return integrating / fitting


if __name__ == "__main__":
    sys.exit(max(map(ratio, sys.argv[1:] or ["betabinomial", "binomial", "cmb"])) > TARGET)
