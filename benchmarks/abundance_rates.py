"""False positives, coverage and power of `outof.abundance`, on simulated studies of 15 cell types.

    python abundance_rates.py [-k PATTERN] [--studies N] [--seed N] [--scanpro PYTHON]

Each design is drawn in turn from three generators. PYTHON is an interpreter that has scanpro installed.
"""

import argparse
import pickle
import re
import subprocess
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

import outof

SHARES = np.geomspace(0.002, 0.3, 15)
SHARES /= SHARES.sum()
CHANGED = [2, 7, 10]


@dataclass(frozen=True)
class Design:
    sizes: tuple[int, ...]  # samples in each group
    formula: str = "~ x"
    donors: str = "single"  # or "paired" across the groups, "nested" in them two by two, or "partial" pairs
    continuous: bool = False
    peer: bool = True


DESIGNS = {
    "3 a group": Design((3, 3)),
    "5 a group": Design((5, 5)),
    "10 a group": Design((10, 10), peer=False),
    "3 and 9": Design((3, 9), peer=False),
    "three groups of 3": Design((3, 3, 3)),
    "continuous, 10 samples": Design((10,), continuous=True, peer=False),
    "4 pairs, + donor": Design((4, 4), "~ x + donor", "paired"),
    "4 pairs, (1 | donor)": Design((4, 4), "~ x + (1 | donor)", "paired", peer=False),
    "3 pairs and 6 singles, (1 | donor)": Design((6, 6), "~ x + (1 | donor)", "partial", peer=False),
    "4 donors a group twice, (1 | donor)": Design((8, 8), "~ x + (1 | donor)", "nested", peer=False),
}


def logistic_normal(rng, shifts, variance):
    return softmax(np.log(SHARES) + shifts + rng.normal(size=shifts.shape) * np.sqrt(variance), axis=1)


def dirichlet(rng, shifts, variance):
    amounts = rng.gamma(60 * softmax(np.log(SHARES) + shifts, axis=1) + 1e-9) + 1e-300
    return amounts / amounts.sum(axis=1, keepdims=True)


def gamma(rng, shifts, variance):
    amounts = SHARES * np.exp(shifts) * rng.gamma(1 / variance, variance, shifts.shape)
    return amounts / amounts.sum(axis=1, keepdims=True)


GENERATORS = (logistic_normal, dirichlet, gamma)


def draw_samples(rng, design):
    group = np.repeat(np.arange(len(design.sizes)), design.sizes)
    place, half = np.arange(len(group)), design.sizes[0]
    donor = {
        "single": place,
        "paired": place % half,
        "nested": place // 2,
        "partial": np.where(place % half < half // 2, place % half, place),
    }[design.donors]
    dose = rng.normal(0, 0.5, len(group)) if design.continuous else (group == group.max()).astype(float)
    x = dose if design.continuous else np.array(list("abc"))[group]
    return pd.DataFrame({"x": x, "donor": [f"d{code}" for code in donor]}), dose, donor


def draw_cells(rng, size):
    return np.exp(rng.uniform(np.log(500), np.log(10_000), size)).astype(int)


def draw_variances(rng):
    return np.exp(-1.5 - 0.2 * np.log(SHARES / 0.05) + rng.normal(0, 0.7, len(SHARES)))


def draw_study(rng, design, generator, fold=1.0):
    samples, dose, donor = draw_samples(rng, design)
    shifts = rng.normal(0, 0.6, (len(dose), len(SHARES)))[donor] * (design.donors != "single")
    shifts[:, CHANGED] += np.log(fold) * dose[:, None]
    shares = generator(rng, shifts, draw_variances(rng))
    return pd.DataFrame(rng.multinomial(draw_cells(rng, len(dose)), shares)).add_prefix("type"), samples


def coverage(rng, design):
    """Each type is drawn against the rest on its own, so that its true log odds ratio is known."""
    samples, dose, donor = draw_samples(rng, design)
    effects = rng.normal(0, 0.7, len(SHARES))
    shifts = rng.normal(0, 0.6, (len(dose), len(SHARES)))[donor] * (design.donors != "single")
    noise = rng.normal(size=shifts.shape) * np.sqrt(draw_variances(rng))
    cells = draw_cells(rng, len(dose))
    counts = rng.binomial(cells[:, None], expit(logit(SHARES) + shifts + effects * dose[:, None] + noise))
    rows = outof.fit_many(counts, cells, design.formula, samples, test="x").contrasts
    truth = effects[rows.index] * ((rows["contrast"] != "b - a") | (len(design.sizes) < 3))
    return ((rows["lower"] <= truth) & (truth <= rows["upper"])).mean()


def ours(studies, design):
    return np.array(
        [
            outof.abundance(counts, design.formula, samples=samples, test="x", contrasts="none").table[
                "p_value"
            ]
            for counts, samples in studies
        ]
    )


def scanpro(python, studies, design):
    plain = [(counts.to_numpy().tolist(), samples.to_dict("list")) for counts, samples in studies]
    job = pickle.dumps((plain, design.donors == "paired"))
    script = Path(__file__).with_name("scanpro_p_values.py")
    return np.array(
        pickle.loads(subprocess.run([python, script], input=job, stdout=subprocess.PIPE, check=True).stdout)
    )


def rates(null, changed):
    """A missing p-value counts as a false positive, and as a miss."""
    false = ~(null >= 0.05)
    parts = [false, false[:, :5], false[:, -5:], changed[:, CHANGED] < 0.05, null < 0.005]
    return "  ".join(f"{part.mean():9.3f}" for part in parts) + "".join(
        f"  {false[g::3].mean():.3f}" for g in range(3)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="a regular expression on the design's name")
    parser.add_argument("--studies", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scanpro", metavar="PYTHON")
    args = parser.parse_args()
    warnings.simplefilter("ignore", outof.OutofWarning)
    print(f"{'':54}      all     rarest  commonest      power   at 0.005  by generator         coverage")
    for number, (name, design) in enumerate(DESIGNS.items()):
        if not re.search(args.k, name):
            continue
        rng = np.random.default_rng([args.seed, number])
        null = [draw_study(rng, design, GENERATORS[k % 3]) for k in range(args.studies)]
        changed = [draw_study(rng, design, GENERATORS[k % 3], 2.0) for k in range(args.studies // 3)]
        covered = np.mean([coverage(rng, design) for _ in range(args.studies // 2)])
        print(
            f"{name:37} outof            {rates(ours(null, design), ours(changed, design))}  {covered:.3f}",
            flush=True,
        )
        if args.scanpro and design.peer:
            half = len(null) // 2  # it is slow
            theirs = scanpro(args.scanpro, null[:half] + changed, design)
            print(f"{name:37} scanpro          {rates(theirs[:half], theirs[half:])}", flush=True)


if __name__ == "__main__":
    main()
