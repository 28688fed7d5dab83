"""Time 1,000 simulate-and-refit rounds of the eight-donor design beside 100 glmmTMB fits of it.

    python time_power.py [--rscript RSCRIPT]

Both run on one core, after one fit to warm up. Our rounds include the draws and the tests, which are
small-sample by default; glmmTMB's are asymptotic.
"""

import argparse
import subprocess
import time

import numpy as np
import pandas as pd

import outof

FORMULA = "cbind(y, n - y) ~ arm"
DESIGN = pd.DataFrame({"arm": np.repeat(["a", "b"], 4), "n": np.random.default_rng(1).integers(80, 400, 8)})
TRUTH = {"coef": [-2, 1], "rho": 0.03, "seed": 1}
IN_R = f"""
suppressWarnings(suppressMessages(library(glmmTMB)))
data <- read.csv(file("stdin"))
refit <- function(y) suppressWarnings(glmmTMB({FORMULA}, cbind(data, y = y), family = betabinomial))
warm <- refit(data$sim_1)
time <- system.time(for (y in data[-(1:2)]) refit(y))
cat(time[["elapsed"]], time[["user.self"]] + time[["sys.self"]])
"""


def timed_rounds(inference):
    outof.power(FORMULA, DESIGN, n_sim=2, inference=inference, **TRUTH)
    clock, cpu = time.perf_counter(), time.process_time()
    outof.power(FORMULA, DESIGN, n_sim=1000, false_positives=False, cores=1, inference=inference, **TRUTH)
    return time.perf_counter() - clock, time.process_time() - cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", default="Rscript")
    rscript = parser.parse_args().rscript
    times = {f"outof, 1,000 rounds, {own}": timed_rounds(own) for own in ("small-sample", "asymptotic")}
    studies = DESIGN.join(outof.simulate(FORMULA, DESIGN, n_sim=100, **TRUTH)).to_csv(index=False)
    printed = subprocess.run([rscript, "-e", IN_R], input=studies, capture_output=True, text=True, check=True)
    times["glmmTMB, 100 fits"] = tuple(map(float, printed.stdout.split()))
    for name, (elapsed, used) in times.items():
        print(f"{name}: {elapsed:.2f} s ({used:.2f} s of CPU)")


if __name__ == "__main__":
    main()
