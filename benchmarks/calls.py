"""Times each public call and command on a small and a large input.

    python benchmarks/calls.py [-k TEXT] [--rows 200 50000]

A method of a fit is timed on first use, so it pays for whatever it is the first to need.
"""

import argparse
import contextlib
import io
import pickle
import re
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from peers.workloads import draw_beta_binomial

import outof
from outof.cli import main as command

FIXED = "cbind(y, n - y) ~ x + arm"
MIXED = FIXED + " + (1 | g)"
FITS = {
    "binomial": (FIXED, {"family": "binomial"}),
    "quasi-binomial": (FIXED, {"family": "quasibinomial"}),
    "beta-binomial": (FIXED, {}),
    "cmb": (FIXED, {"family": "cmb"}),
    "cmb, identity displink": (FIXED, {"family": "cmb", "displink": "identity"}),
    "compois": (FIXED, {"family": "compois"}),
    **{f"{link} link": (FIXED, {"link": link}) for link in ("probit", "cloglog", "cauchit", "log")},
    "offset and weights": (FIXED + " + offset(log(w))", {"weights": "w"}),
    "splines": ("cbind(y, n - y) ~ ns(x, df = 4) + bs(z, df = 4) + C(arm, contr.sum)", {}),
    "dispformula": (FIXED, {"dispformula": "~ arm"}),
    "ziformula": ("cbind(zeros, n - zeros) ~ x + arm", {"ziformula": "~ arm"}),
    "separation": ("cbind(apart, n - apart) ~ x + arm", {}),
    "intercepts, Laplace": (MIXED, {"nagq": 1}),
    "intercepts, quadrature": (MIXED, {}),
    "intercepts, REML": (MIXED, {"reml": True}),
    "observation level": (FIXED + " + (1 | row)", {"family": "binomial"}),
    "slopes": (FIXED + " + (x | g)", {}),
    "uncorrelated slopes": (FIXED + " + (x || g)", {}),
    "cs": (FIXED + " + cs(0 + arm | g)", {}),
    "ar1": (FIXED + " + ar1(0 + time | g)", {}),
    "nested": (FIXED + " + (1 | g/time)", {}),
    "crossed": (MIXED + " + (1 | h)", {}),
    "random dispersion": (MIXED, {"dispformula": "~ (1 | h)"}),
    "random zero-inflation": ("cbind(zeros, n - zeros) ~ x + (1 | g)", {"ziformula": "~ (1 | h)"}),
}
METHODS = {
    "summary": lambda fit: fit.summary(),
    "ranef": lambda fit: fit.ranef(),
    "predict": lambda fit: fit.predict(),
    "prediction intervals": lambda fit: fit.predict(interval="prediction"),
    "residuals": lambda fit: fit.residuals(),
    "anova": lambda fit: fit.anova(),
    "drop1": lambda fit: fit.drop1(),
    "emmeans and pairs": lambda fit: fit.emmeans("arm", type="response").pairs(),
    "profile": lambda fit: fit.confint("profile"),
    "bootstrap of 40": lambda fit: fit.confint("bootstrap", n_sim=40, seed=1),
    "simulate 10": lambda fit: fit.simulate(10, seed=1),
    "check": lambda fit: fit.check(),
    "plot": lambda fit: fit.plot().savefig(io.BytesIO()),
    "report": lambda fit: fit.report("fit.html"),
}
CALLS = {
    "read_table": lambda data: outof.read_table("counts.csv"),
    "compare_families": lambda data: outof.compare_families(FIXED, data),
    "sensitivity": lambda data: outof.sensitivity(FIXED, data, "x"),
    "dispersion_index": lambda data: outof.dispersion_index("cbind(y, n - y) ~ arm", data),
    "bayes": lambda data: outof.bayes(MIXED, data).summary_fixed,
    "abundance, a cell a row": lambda data: (
        outof.abundance(
            data[["time"]].assign(half=data["g"] % 20 < 10, sample=data["g"] % 20),
            "~ half",
            test="half",
            sample="sample",
            cell_type="time",
        ).table
    ),
    "fit_many, an outcome for 10 rows": lambda data: (
        outof.fit_many(
            *(data[name].to_numpy().reshape(10, -1) for name in "yn"),
            "~ x",
            samples={"x": range(10)},
            test="x",
        ).table
    ),
    "outof fit": lambda data: command(["fit", "counts.csv", MIXED]),
    "outof compare": lambda data: command(["compare", "counts.csv", FIXED]),
    "outof screen": lambda data: command(["screen", "counts.csv", "cbind(y, n - y) ~ arm"]),
}


def table(rows):
    rng, groups, others = np.random.default_rng(1), rows // 10, int(rows**0.5)
    (x, z), n = rng.normal(size=(2, rows)), rng.integers(10, 100, rows)
    arm, g, h, time_point = (rng.integers(levels, size=rows) for levels in (3, groups, others, 5))
    effects = rng.normal(0, 0.4, (10, groups))
    eta = -1.5 + 0.3 * arm + effects[0, g] + effects[2 + arm, g] + effects[5 + time_point, g]
    eta += (0.3 + effects[1, g] / 2) * x + rng.normal(0, 0.3, others)[h]
    y = draw_beta_binomial(rng, n, eta, 0.04)
    labels = {
        "arm": np.array(list("abc"))[arm],
        "time": np.array(["t1", "t2", "t3", "t4", "t5"])[time_point],
        "g": g,
        "h": h,
    }
    variants = {"zeros": y * (rng.random(rows) > 0.1 + 0.2 * (h % 2)), "apart": y * (arm < 2)}
    return pd.DataFrame(
        {"y": y, "n": n, "x": x, "z": z, "w": 1 + h % 3, "row": range(rows)} | labels | variants
    )


def timings(pattern, rows):
    data = table(rows)
    data.to_csv("counts.csv", index=False)
    stored = pickle.dumps(outof.fit(MIXED, data))
    jobs = {
        f"fit: {name}": (data, lambda own, m=model: outof.fit(m[0], own, **m[1]).fixef())
        for name, model in FITS.items()
    }
    jobs |= {name: (None, method) for name, method in METHODS.items()}
    jobs |= {name: (data, call) for name, call in CALLS.items()}
    for name, (argument, job) in jobs.items():
        if re.search(pattern, name):
            argument = pickle.loads(stored) if argument is None else argument
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                start = time.perf_counter()
                job(argument)
                seconds = time.perf_counter() - start
            yield name, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="a regular expression on a call's name")
    parser.add_argument("--rows", type=int, nargs="+", default=[200, 50_000])
    args = parser.parse_args()
    warnings.simplefilter("ignore", outof.OutofWarning)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(Path(folder)):
        list(timings(args.k, 200))  # compiles and imports
        columns = {f"{rows:,} rows": dict(timings(args.k, rows)) for rows in args.rows}
    print("Milliseconds\n", (1000 * pd.DataFrame(columns)).round(1).to_string())


if __name__ == "__main__":
    main()
