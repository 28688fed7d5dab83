"""How often robust tests and Firth's reject a true null, and how often the `overdispersed` flag is raised.

    python robust_rates.py [-k PATTERN] [--runs N] [--seed N]
    python robust_rates.py --time 9     # robust errors for a million rows, beside the fit

A missing p-value counts as a rejection.
"""

import argparse
import re
import time
import tracemalloc
import warnings
import zlib

import numpy as np
import pandas as pd
from scipy.special import expit

import outof

COUNTS = "cbind(y, n - y) ~ "


def clustered(rng, clusters=15, arms=2, rows=(2, 12), n=20, sd=0.5, slope_sd=0.0, row_sd=0.0, zeros=0.0):
    """Arms are given to whole clusters, the last to a third of them. Nothing has an effect."""
    unit = np.repeat(np.arange(clusters), rng.integers(*rows, clusters))
    arm = np.where(unit < clusters // 3, arms - 1, unit % (arms - 1))
    x, effects = rng.normal(size=len(unit)), rng.normal(size=(2, clusters))[:, unit]
    logit = -0.5 + sd * effects[0] + slope_sd * effects[1] * x + rng.normal(0, row_sd, len(unit))
    y = rng.binomial(n, expit(logit)) * (rng.random(len(unit)) >= zeros)
    weights = np.exp(rng.normal(0, 0.7, len(unit)) + rng.normal(0, 0.5, clusters)[unit])
    columns = {"y": y, "n": n, "x": x, "arm": np.array(list("abcd"))[arm], "id": unit, "w": weights}
    return pd.DataFrame(columns)


def surveyed(rng, rows, spread):
    data = {"y": rng.binomial(1, 0.35, rows), "n": np.ones(rows), "x": rng.normal(size=rows)}
    return data | {"arm": np.resize(["a", "b"], rows), "w": rng.lognormal(0, spread, rows)}


def rare(rng, n, rows=10, sd=0.0):
    """About 3 events in all, so that an arm often has none."""
    chance = expit(np.log(3 / (n * rows)) + rng.normal(0, sd, rows))
    return {"y": rng.binomial(n, chance), "n": np.full(rows, n), "arm": np.resize(["a", "b"], rows)}


def coefficient(name, component="cond"):
    return lambda fit: fit.fixef(component).loc[name, "p_value"]


def anova(fit):
    return fit.anova().loc["arm", "p_value"]


def drop1(fit):
    return fit.drop1().loc["arm", "p_value"]


ARM, SLOPE = coefficient("arm[b]"), coefficient("x")
BY_ID, WEIGHTED = {"family": "binomial", "cluster": "id"}, {"family": "binomial", "sampling_weights": "w"}
BETA = {"family": "betabinomial", "cluster": "id"}
# The data, the terms, the arguments and the test.
TESTS = {
    "6 clusters": (lambda rng: clustered(rng, 6), "arm", BY_ID, ARM),
    "15 clusters": (clustered, "arm", BY_ID, ARM),
    "50 clusters": (lambda rng: clustered(rng, 50), "arm", BY_ID, ARM),
    "20 clusters of binary rows": (lambda rng: clustered(rng, 20, 2, (5, 30), 1, 1), "arm", BY_ID, ARM),
    "20 clusters, log link": (lambda rng: clustered(rng, 20), "arm", BY_ID | {"link": "log"}, ARM),
    "15 clusters, slopes vary": (lambda rng: clustered(rng, slope_sd=0.3), "x", BY_ID, SLOPE),
    "the same, with (1 | id)": (lambda rng: clustered(rng, slope_sd=0.3), "x + (1 | id)", BY_ID, SLOPE),
    "the same, with fixed ids": (lambda rng: clustered(rng, slope_sd=0.3), "x + factor(id)", BY_ID, SLOPE),
    "15 clusters, with (1 | id)": (clustered, "arm + (1 | id)", BY_ID, ARM),
    "15 clusters, beta-binomial": (lambda rng: clustered(rng, row_sd=0.4), "arm", BETA, ARM),
    "15 clusters, CMB": (lambda rng: clustered(rng, row_sd=0.4), "arm", BY_ID | {"family": "cmb"}, ARM),
    "15 clusters, extra zeros": (
        lambda rng: clustered(rng, zeros=0.2),
        "arm",
        BY_ID | {"ziformula": "~ 1"},
        ARM,
    ),
    "anova, 4 arms in 24 clusters": (lambda rng: clustered(rng, 24, 4), "arm", BY_ID, anova),
    "drop1, 4 arms in 24 clusters": (lambda rng: clustered(rng, 24, 4), "arm", BY_ID, drop1),
    "coefficient of the dispersion, 30 clusters": (
        lambda rng: clustered(rng, 30, row_sd=0.4),
        "arm",
        BETA | {"dispformula": "~ arm"},
        coefficient("arm[b]", "disp"),
    ),
    "coefficient of extra zeros, 30 clusters": (
        lambda rng: clustered(rng, 30, zeros=0.25),
        "arm",
        BY_ID | {"ziformula": "~ arm"},
        coefficient("arm[b]", "zi"),
    ),
    "survey of 60, log weights of sd 1": (lambda rng: surveyed(rng, 60, 1), "arm + x", WEIGHTED, ARM),
    "survey of 500, log weights of sd 1.5": (lambda rng: surveyed(rng, 500, 1.5), "arm + x", WEIGHTED, SLOPE),
    "survey of 20 clusters": (lambda rng: clustered(rng, 20), "arm", WEIGHTED | BY_ID, ARM),
    "survey of 20 clusters, slope": (lambda rng: clustered(rng, 20, sd=0.2), "x", WEIGHTED | BY_ID, SLOPE),
    "Firth, 3 events": (lambda rng: rare(rng, 20), "arm", {"family": "binomial", "firth": True}, ARM),
    "Firth, 20 binary rows": (lambda rng: surveyed(rng, 20, 0), "arm + x", {"firth": True}, SLOPE),
    "Firth, beta-binomial, 9 rows": (lambda rng: clustered(rng, 9, 2, (1, 2)), "arm", {"firth": True}, ARM),
    "Firth, 15 random clusters": (clustered, "arm + (1 | id)", {"family": "binomial", "firth": True}, ARM),
}
FLAGS = {
    "binomial, 6 rows": (lambda rng: clustered(rng, 6, 2, (1, 2), sd=0), "arm"),
    "binomial, 100 rows": (lambda rng: clustered(rng, sd=0), "arm"),
    "binomial, n = 2": (lambda rng: clustered(rng, 15, 2, (1, 2), 2, 0), "arm"),
    "binomial, 3 events in 30 rows": (lambda rng: rare(rng, 50, 30), "arm"),
    "binomial, 15 random clusters": (clustered, "arm + (1 | id)"),
    "5 times the variance, 12 rows": (lambda rng: clustered(rng, 12, 2, (1, 2), 100, 0.43), "arm"),
    "3 times the variance, 100 rows": (lambda rng: clustered(rng, n=100, sd=0, row_sd=0.3), "arm"),
}


def rates(options):
    def studies(name, draw):
        rng = np.random.default_rng([options.seed, zlib.crc32(name.encode())])
        return (draw(rng) for _ in range(options.runs))

    for name, (draw, terms, arguments, test) in TESTS.items():
        if re.search(options.k, name):
            fits = (outof.fit(COUNTS + terms, data, **arguments) for data in studies(name, draw))
            p_values = [(test(fit), test(fit.update(inference="asymptotic"))) for fit in fits]
            default, asymptotic = (np.nan_to_num(p_values) < 0.05).mean(axis=0)
            print(f"| {name} | {default:.1%} | {asymptotic:.1%} |", flush=True)
    for name, (draw, terms) in FLAGS.items():
        if re.search(options.k, f"flag: {name}"):
            fits = (outof.fit(COUNTS + terms, data, "binomial") for data in studies(name, draw))
            print(
                f"| flag: {name} | {np.mean(['overdispersed' in fit.flags for fit in fits]):.1%} |",
                flush=True,
            )


def timings(covariates, rows=1_000_000):
    rng, names = np.random.default_rng(0), [f"x{number}" for number in range(covariates)]
    data = pd.DataFrame(rng.normal(size=(rows, covariates)), columns=names)
    data = data.assign(y=rng.binomial(20, expit(data["x0"] / 2)), n=20, w=rng.lognormal(size=rows))
    data = data.assign(many=rng.integers(10_000, size=rows), few=rng.integers(10, size=rows))
    formula = COUNTS + " + ".join(names)
    outof.fit(formula, data.head(1000), "binomial", cluster="few").fixef()

    def measure(**arguments):
        seconds = []
        for _ in range(3):
            start = time.process_time()
            outof.fit(formula, data, "binomial", **arguments).fixef()
            seconds.append(time.process_time() - start)
        tracemalloc.start()
        outof.fit(formula, data, "binomial", **arguments).fixef()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{arguments or 'the fit alone'}: {min(seconds):.2f} s, {peak / 1e6:.0f} MB", flush=True)

    measure()
    measure(cluster="many")
    measure(cluster="few")
    measure(sampling_weights="w")
    measure(firth=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--time", type=int, metavar="COVARIATES")
    options = parser.parse_args()
    warnings.simplefilter("ignore", outof.OutofWarning)
    if options.time:
        timings(options.time)
    else:
        rates(options)


if __name__ == "__main__":
    main()
