"""Fits random small models, often at boundaries, and lists those that fail or miss the maximum.

    python benchmarks/sweep.py [--models 10000] [--first 0] [--jobs N]

Each model is fitted at the defaults, and every fifth summarised. Its log-likelihood must reach that of every
model nested in it by one step. For every tenth model, that at nagq=1 must reach the best of a search from
random starts (leaving out peaks where the Laplace approximation plainly overstates the integral). Every
twentieth model is a zero-inflated nested design of the usual kind.
"""

import argparse
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from scipy.special import expit

import outof
from outof.engine.integrate.laplace_error import overstatement
from outof.engine.optimise.trust_region import maximise

SLACK, MIXED_SLACK = 1e-4, 0.1  # the second is the accuracy of an integrated likelihood
FIXED = {"1": [], "x": ["1"], "g": ["1"], "x + g": ["x", "g"], "x * g": ["x + g"]}
RANDOM = {
    "": [],
    " + (1 | id)": [""],
    " + (x || id)": [" + (1 | id)"],
    " + (x | id)": [" + (x || id)"],
    " + (1 | id) + (1 | site)": [" + (1 | id)", " + (1 | site)"],
    " + (1 | site/id)": [" + (1 | site:id)", " + (1 | site)"],
}


def random_data(rng):
    rows = int(np.exp(rng.uniform(np.log(4), np.log(201))))
    low, high = [(1, 4), (2, 12), (10, 60), (100, 1000), (2, 2000)][rng.integers(5)]
    n = np.exp(rng.uniform(np.log(low), np.log(high + 1), rows)).astype(int)
    levels = {"g": rng.integers(2, 4), "id": rng.integers(2, rows // 2 + 1), "site": rng.integers(2, 5)}
    codes = {name: rng.permutation(np.arange(rows) % count) for name, count in levels.items()}
    x = rng.normal(size=rows)
    eta = (
        rng.normal(0, 1.2) + rng.normal(0, 0.7) * x + rng.choice([0, 0.5, 2]) * rng.normal(size=3)[codes["g"]]
    )
    eta += rng.choice([0, 0, 0.3, 1]) * rng.normal(size=rows)[codes["id"]]
    y = np.empty(rows)
    for group in range(levels["g"]):
        own = codes["g"] == group
        if group == 0 or rng.random() < 0.3:
            kind, rho, nu = rng.integers(3), rng.choice([0.01, 0.1, 0.5]), rng.choice([0.3, 2, 5])
        source = outof.distributions.cmb if kind == 2 else outof.distributions.betabinom
        y[own] = source(n[own], expit(eta[own]), [0.0, rho, nu][kind]).rvs(seed=rng)
    y[rng.random(rows) < rng.choice([0, 0, 0.2])] = 0
    labels = {name: [f"{name}{code}" for code in own] for name, own in codes.items()}
    return pd.DataFrame({"y": y.astype(int), "n": n, "x": x, **labels})


def random_model(rng):
    family = str(rng.choice(["binomial", "betabinomial", "cmb", "compois"], p=[0.2, 0.4, 0.3, 0.1]))
    return {
        "fixed": str(rng.choice(list(FIXED))),
        "random": str(rng.choice(list(RANDOM), p=[0.5, 0.3, 0.05, 0.07, 0.08, 0])),
        "family": family,
        "link": None if family == "compois" or rng.random() < 0.8 else str(rng.choice(["probit", "cloglog"])),
        "dispformula": "~ 1"
        if family == "binomial"
        else str(rng.choice(["~ 1", "~ g", "~ x"], p=[0.65, 0.25, 0.1])),
        "ziformula": str(rng.choice(["~ 0", "~ 1", "~ g"], p=[0.75, 0.2, 0.05])),
    }


def nested_case(rng):
    """Sites, units within them and a few rows a unit, with extra zeros."""
    sites, units, repeats = rng.integers(6, 16), rng.integers(2, 5), rng.integers(2, 4)
    unit = np.arange(sites * units * repeats) // repeats
    site, x, n = unit // units, rng.normal(size=len(unit)), rng.integers(5, 40, len(unit))
    eta = rng.normal(-1, 0.7) + 0.4 * x + rng.normal(0, rng.uniform(0.3, 1.2), sites)[site]
    eta += rng.normal(0, rng.uniform(0.2, 1), len(unit))[unit]
    y = rng.binomial(n, expit(eta)) * (rng.random(len(unit)) > rng.uniform(0.1, 0.3))
    data = pd.DataFrame({"y": y, "n": n, "x": x, "site": site, "id": unit})
    family = str(rng.choice(["binomial", "betabinomial"]))
    terms = {"fixed": "x", "random": " + (1 | site/id)", "dispformula": "~ 1", "ziformula": "~ 1"}
    return data, terms | {"family": family}


def parameters(model, data):
    groups = data["g"].nunique()
    columns = {"0": 0, "1": 1, "x": 2, "g": groups, "x + g": groups + 1, "x * g": 2 * groups}
    dispersion = columns[model["dispformula"][2:]] * (model["family"] != "binomial")
    spread = dispersion + columns[model["ziformula"][2:]]
    return columns[model["fixed"]] + spread + [0, 1, 2, 3, 2][list(RANDOM).index(model["random"])]


def case(seed):
    """A table, and a model with fewer parameters than it has rows."""
    rng = np.random.default_rng(seed)
    if seed % 20 == 1:
        return nested_case(rng)
    data = random_data(rng)
    while parameters(model := random_model(rng), data) >= len(data):
        pass
    return data, model


def fit(data, fixed, random, **arguments):
    return outof.fit(f"cbind(y, n - y) ~ {fixed}{random}", data, **arguments)


def nested_models(model):
    yield from (model | {"fixed": fixed} for fixed in FIXED[model["fixed"]])
    yield from (model | {"random": random} for random in RANDOM[model["random"]])
    if model["dispformula"] != "~ 1":
        yield model | {"dispformula": "~ 1"}
    elif model["family"] in ("betabinomial", "cmb"):
        yield model | {"family": "binomial"}
    if model["ziformula"] != "~ 0":
        yield model | {"ziformula": "~ 0" if model["ziformula"] == "~ 1" else "~ 1"}


def best_of_random_starts(result, rng, starts=10):
    estimates = result.model.estimates
    objective = estimates.integrator.objective(estimates.whole)
    optima = [
        maximise(objective, objective.at(rng.normal(0, 1.5, estimates.whole.size))) for _ in range(starts)
    ]
    peaks = [own.point for own in optima if own.converged and not overstatement(estimates.whole, own.point)]
    return max((peak.value for peak in peaks), default=-np.inf)


def faults(seed):
    """(kind, detail) of each thing that is wrong with one model's fit."""
    data, model = case(seed)
    found = []
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", outof.OutofWarning)
        try:
            default = fit(data, **model)
            if seed % 5 == 0:
                default.summary()
            if not default.converged:
                has_no_maximum = "no finite estimate" in default.flags.get("approximation", "")
                return [("an infinite variance" if has_no_maximum else "unconverged", "")]
            if default.predict()["estimate"].isna().any():
                return [("no prediction of a fitted row", "")]
            if "approximation" in default.flags:
                return [("flagged as inaccurate", "")]
            slack = MIXED_SLACK if model["random"] else SLACK
            for smaller in nested_models(model):
                nested = fit(data, **smaller)
                if nested.converged and (gap := nested.loglik - default.loglik) > slack:
                    found.append(
                        ("below a nested model", f"by {gap:.2g}: {dict(smaller.items() - model.items())}")
                    )
            if seed % 10 == 0:
                laplace = fit(data, **model, nagq=1) if model["random"] else default
                gap = best_of_random_starts(laplace, np.random.default_rng(seed)) - laplace.loglik
                found += [("below a multi-start search", f"by {gap:.2g}")] * bool(gap > SLACK)
        except Exception as error:
            found.append(("exception", repr(error)))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the first model's seed")
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    seeds, kinds, failed = range(args.first, args.first + args.models), Counter(), 0
    with ProcessPoolExecutor(args.jobs) as pool:
        for seed, found in zip(seeds, pool.map(faults, seeds, chunksize=20), strict=True):
            failed += bool(found)
            kinds.update({kind for kind, _ in found})
            if found:
                data, model = case(seed)
                print(
                    seed, f"{len(data)} rows", *filter(None, model.values()), *found[0], sep=" | ", flush=True
                )
    print(f"{len(seeds) - failed} passed, {failed} failed", dict(kinds) or "")
    return failed > 0


if __name__ == "__main__":
    sys.exit(main())
