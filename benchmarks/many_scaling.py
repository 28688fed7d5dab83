"""Time and peak memory of `outof.fit_many` on 16 samples, as the outcomes grow to a million.

python many_scaling.py [OUTCOMES ...]

Each size runs in its own process. The peak is the whole process's, with its 64-bit inputs.
"""

import resource
import subprocess
import sys
import time
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import outof


def measure(outcomes):
    rng = np.random.default_rng(1)
    means, trials = expit(rng.normal(0, 1.5, outcomes)), rng.integers(5, 60, (16, outcomes))
    successes = np.empty_like(trials)
    for sample, n in enumerate(trials):
        successes[sample] = rng.binomial(n, rng.beta(19 * means, 19 * (1 - means)))  # rho = 0.05
    samples = pd.DataFrame({"x": np.repeat(["a", "b"], 8)})
    warnings.simplefilter("ignore", outof.OutofWarning)
    outof.fit_many(successes[:, :10], trials[:, :10], "~ x", samples)
    wall, cpu = time.perf_counter(), time.process_time()
    table = outof.fit_many(successes, trials, "~ x", samples, progress=False).table
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    failed, false = table["flags"].str.contains("not_converged").sum(), (table["p_value"] < 0.05).mean()
    print(
        f"{outcomes:>9,} outcomes: {wall:6.1f} s, {1e3 * cpu / outcomes:.3f} CPU ms each, "
        f"{peak / 1e9:.2f} GB, {failed} failed, {false:.4f} with p < 0.05, "
        f"{(table['q_value'] < 0.05).sum()} with q < 0.05"
    )


if __name__ == "__main__":
    sizes = sys.argv[1:] or ["10000", "100000", "1000000"]
    if len(sizes) == 1:
        measure(int(sizes[0]))
    else:
        for size in sizes:
            subprocess.run([sys.executable, __file__, size], check=True)
