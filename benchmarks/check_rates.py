"""How often each test of `fit.check()` rejects, on correct models and on faulty ones.

    python check_rates.py [-k PATTERN] [--studies N] [--seed N] [--rscript RSCRIPT [--quantiles N]]

With RSCRIPT, DHARMa is run on the same studies in place of `check()`, where glmmTMB has the model.
Its slow testQuantiles is run on the first `--quantiles` studies.
"""

import argparse
import json
import re
import subprocess
import tempfile
import warnings
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import outof
from outof import distributions

TESTS = ["dispersion", "dispersion_by_group", "spread_by_mean", "spread_by_trials"]
TESTS += ["zeros", "full_counts", "outliers", "curvature"]
RULES = ["influential_rows", "influential_groups"]


@dataclass(frozen=True)
class Scenario:
    family: str = "binomial"  # that is fitted
    drawn: str = ""  # how the counts are drawn, if not from it
    rows: int = 200
    groups: int = 0  # with a random intercept
    trials: tuple[int, int] = (10, 30)
    intercept: float = -0.5
    sd: float = 0.7
    square: float = 0.0
    zeros: float = 0.0
    ziformula: str = "~ 0"
    noise: int = 0  # covariates with no effect
    crossed: bool = False
    tabulated: bool = False  # equal rows become one, with a weight

    @property
    def formula(self):
        terms = ["x", "arm", *(f"z{number}" for number in range(self.noise))]
        terms += ["(1 | id)"] * bool(self.groups) + ["(1 | batch)"] * self.crossed
        return "cbind(y, n - y) ~ " + " + ".join(terms)

    def draw(self, rng):
        rows = self.rows
        x = rng.integers(-2, 3, rows) / 1.4 if self.tabulated else rng.normal(size=rows)
        data = pd.DataFrame(
            {"x": x, "arm": np.resize(["a", "b"], rows), "n": rng.integers(*self.trials, rows, endpoint=True)}
        )
        data = data.assign(**{f"z{number}": rng.normal(size=rows) for number in range(self.noise)})
        predictor = (
            self.intercept + 0.5 * x + self.square * (x**2 - 1) + 0.3 * (data["arm"] == "b").to_numpy()
        )
        if self.groups:
            data["id"] = np.arange(rows) * self.groups // rows
            predictor += rng.normal(0, self.sd, self.groups)[data["id"]]
        if self.crossed:
            data["batch"] = rng.integers(0, 12, rows)
            predictor += rng.normal(0, 0.5, 12)[data["batch"]]
        counts = draw_counts(self.drawn or self.family, data["n"].to_numpy(), expit(predictor), rng)
        data["y"] = counts * (rng.random(rows) >= self.zeros)
        return data.value_counts().rename("w").reset_index() if self.tabulated else data.assign(w=1)


def draw_counts(kind, n, mean, rng):
    if kind == "binomial":
        return rng.binomial(n, mean)
    if kind == "half":  # a sample of n from 2n − 1 has half the binomial's variance
        good = np.floor((2 * n - 1) * mean + rng.random(len(n))).astype(int)
        return rng.hypergeometric(good, 2 * n - 1 - good, n)
    if kind == "cmb":
        return distributions.cmb(n, mean, 2.0).rvs(seed=rng)
    if kind == "compois":
        return np.minimum(distributions.compois(n * mean / (1 - mean) / 20, 0.7).rvs(seed=rng), n)
    precision = n - 2 if kind == "double" else 1 / 0.08 - 1
    return rng.binomial(n, rng.beta(mean * precision, (1 - mean) * precision))


SCENARIOS = {
    "binomial": Scenario(),
    "beta-binomial": Scenario("betabinomial"),
    "binomial, 20 groups": Scenario(groups=20),
    "beta-binomial, 20 groups": Scenario("betabinomial", groups=20),
    "CMB": Scenario("cmb"),
    "CMP": Scenario("compois", trials=(60, 120)),
    "zero-inflated": Scenario(zeros=0.2, ziformula="~ 1"),
    "beta-binomial at rho = 0": Scenario("betabinomial", "binomial"),
    "rare events": Scenario(intercept=-4.5),
    "30 covariates": Scenario(noise=28),
    "12 rows": Scenario("betabinomial", rows=12, trials=(80, 400)),
    "2,000 rows as weights": Scenario("betabinomial", rows=2000, trials=(4, 6), tabulated=True),
    "100 groups of 2, n 2 to 5": Scenario(groups=100, trials=(2, 5), sd=1.5, intercept=-1.5),
    "binary, 50 groups": Scenario(groups=50, trials=(1, 1), sd=1.5),
    "a group a row": Scenario(groups=200),
    "8 groups of 5": Scenario(rows=40, groups=8),
    "crossed": Scenario(groups=20, crossed=True),
    "CMB, 20 groups": Scenario("cmb", groups=20),
}
for name, fault in {
    "twice the variance": {"drawn": "double"},
    "half the variance": {"drawn": "half"},
    "20% extra zeros": {"zeros": 0.2},
    "20% extra zeros, beta-binomial": {"zeros": 0.2, "family": "betabinomial"},
    "missing quadratic": {"square": 0.15},
}.items():
    SCENARIOS |= {
        f"fault: {name}": Scenario(**fault),
        f"fault: {name}, 20 groups": Scenario(**fault, groups=20),
    }


def by_check(scenario, studies):
    found = []
    for seed, data in enumerate(studies):
        fit = outof.fit(scenario.formula, data, scenario.family, ziformula=scenario.ziformula, weights="w")
        checks = fit.check(seed)
        p_values, status = checks["p_value"][TESTS], checks["status"]
        rules = (status[RULES] == "caution").where(status[RULES] != "skipped")
        rejected = {**(p_values < 0.05).where(p_values.notna()), **rules}
        found.append(rejected | {"any_problem": (status == "problem").any()})
    return pd.DataFrame(found, dtype=float).mean()


def by_dharma(scenario, studies, options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "studies.csv")
        pd.concat(studies, keys=range(len(studies)), names=["study"]).reset_index(level=0).to_csv(
            path, index=False
        )
        script = Path(__file__).with_name("check_rates.R")
        command = [
            options.rscript,
            script,
            path,
            scenario.formula,
            scenario.family,
            scenario.ziformula,
            str(options.quantiles),
        ]
        return pd.Series(
            json.loads(subprocess.run(command, capture_output=True, check=True).stdout), dtype=float
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="")
    parser.add_argument("--studies", type=int, default=400)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rscript")
    parser.add_argument("--quantiles", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", outof.OutofWarning)
    for name, scenario in SCENARIOS.items():
        in_r = scenario.family in ("binomial", "betabinomial") and not scenario.tabulated
        if re.search(options.k, name) and (in_r or not options.rscript):
            rng = np.random.default_rng([options.seed, zlib.crc32(name.encode())])
            studies = [scenario.draw(rng) for _ in range(options.studies)]
            rates = by_dharma(scenario, studies, options) if options.rscript else by_check(scenario, studies)
            print(
                f"{name}: " + ", ".join(f"{test} {rate:.1%}" for test, rate in rates.dropna().items()),
                flush=True,
            )


if __name__ == "__main__":
    main()
