"""The error rate of the test of a smooth, and the coverage of bands, by simulation.

python benchmarks/smooth_rates.py [simulations]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import outof

CYCLE = 's(z, bs = "cc", ends = c(0, 1))'
# name: terms, rows, trials, ρ, the size of the wave in x, and other arguments. No design has an effect of z.
DESIGNS = {
    "beta-binomial, 120 rows": ("s(x) + s(z)", 120, 30, 0.05, 1.0, {}),
    "the same with a faint curve": ("s(x) + s(z)", 120, 30, 0.05, 0.15, {}),
    "beta-binomial, 30 rows": ("s(x) + s(z)", 30, 30, 0.05, 1.0, {}),
    "binary, 200 rows": ("s(x) + s(z)", 200, 1, 0.0, 1.0, {}),
    "a cycle": (f"s(x) + {CYCLE}", 120, 30, 0.05, 1.0, {}),
    "a surface": ("s(x) + te(z, w)", 120, 30, 0.05, 1.0, {}),
    "z differs only between 12 groups": (
        "s(x) + s(z, k = 6) + (1 | g)",
        120,
        30,
        0.0,
        1.0,
        {"family": "binomial"},
    ),
    "in the dispersion": ("s(x)", 120, 30, 0.05, 1.0, {"dispformula": "~ s(z)"}),
}


def simulated(rng, terms, rows, trials, rho, size, arguments):
    data = pd.DataFrame(rng.random((rows, 3)), columns=["x", "z", "w"]).assign(
        n=trials, g=np.arange(rows) % 12
    )
    truth = eta = -0.5 + size * np.sin(2 * np.pi * data["x"])
    if "| g" in terms:
        data["z"], eta = rng.random(12)[data["g"]], truth + rng.normal(0, 0.5, 12)[data["g"]]
    p = rng.beta(expit(eta) * (1 / rho - 1), expit(-eta) * (1 / rho - 1)) if rho else expit(eta)
    fit = outof.fit(f"cbind(y, n - y) ~ {terms}", data.assign(y=rng.binomial(trials, p)), **arguments)
    band = fit.predict(type="link", random="zero")
    covered = ((band["lower"] < truth) & (truth < band["upper"])).mean()
    return not fit.smooths()["p_value"].iloc[-1] >= 0.05, covered, bool(fit.converged)


def main(simulations=400):
    warnings.simplefilter("ignore", outof.OutofWarning)
    print("| Design | Rejected at 5% | Coverage of the 95% band | Converged |\n|---|---|---|---|")
    for name, design in DESIGNS.items():
        rng = np.random.default_rng(1)
        rates = np.mean([simulated(rng, *design) for _ in range(simulations)], axis=0)
        print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
