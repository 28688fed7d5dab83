"""Level and power of the overall test on real tables, beside PERMANOVA's.

    python benchmarks/overall_rates.py TABLE.csv ... [--studies N] [--seed N] [-k REGEX]

A table has a row a sample: its name, any covariates, `total`, and then a column of counts for each type.
A study draws samples from it and gives them random labels. Effects are planted by binomial thinning. Where
samples share a donor or a batch, that is planted in the same way, and PERMANOVA permutes within pairs or
takes each donor's sum. The figures are percentages of p < 0.05, over all the tables.
"""

import argparse
import re
import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.spatial.distance import pdist, squareform

import outof

MOST_TYPES, PREVALENCE, PERMUTATIONS = 40, 0.1, 399


@dataclass
class Design:
    groups: np.ndarray
    formula: str = "~ g"
    columns: dict = field(default_factory=dict)
    test: str = "g"
    shallow: bool = False  # the first group has a quarter of the depth


def groups(*sizes):
    return np.repeat(np.arange(len(sizes)), sizes)


def designs(rng):
    pairs, visits = {"donor": np.arange(16) % 8}, {"donor": np.arange(30) // 3}
    batch = np.argsort(np.argsort(np.arange(32) // 2 + rng.normal(0, 6, 32))) // 8
    return {
        "3 v 3": Design(groups(3, 3)),
        "4 v 4": Design(groups(4, 4)),
        "5 v 5": Design(groups(5, 5)),
        "15 v 15": Design(groups(15, 15)),
        "6 v 24": Design(groups(6, 24)),
        "three groups of 6": Design(groups(6, 6, 6)),
        "5 v 5, a confounder": Design(groups(5, 5), "~ g + x", {"x": groups(5, 5) + rng.normal(0, 0.8, 10)}),
        "15 v 15, a confounder": Design(
            groups(15, 15), "~ g + x", {"x": groups(15, 15) + rng.normal(0, 0.8, 30)}
        ),
        "15 v 15, one group shallow": Design(groups(15, 15), shallow=True),
        "6 v 24, the 6 shallow": Design(groups(6, 24), shallow=True),
        "8 pairs, + donor": Design(groups(8, 8), "~ g + donor", pairs),
        "8 pairs, (1 | donor)": Design(groups(8, 8), "~ g + (1 | donor)", pairs),
        "5 v 5 donors, thrice": Design(groups(15, 15), "~ g + (1 | donor)", visits),
        "(1 | donor) + (1 | batch)": Design(
            groups(16, 16), "~ g + (1 | donor) + (1 | batch)", {"donor": np.arange(32) // 2, "batch": batch}
        ),
        "g:day, (day | donor)": Design(
            groups(15, 15), "~ g * day + (day | donor)", visits | {"day": np.arange(30) % 3 / 2}, "g:day"
        ),
    }


def read(path):
    table = pd.read_csv(path, index_col=0).query("total > 0")
    counts = table.loc[:, "total":].iloc[:, 1:].to_numpy(int)
    counts = counts[:, (counts > 0).mean(axis=0) >= PREVALENCE]
    ranks = np.linspace(0, counts.shape[1] - 1, min(MOST_TYPES, counts.shape[1])).round().astype(int)
    counts = counts[:, np.argsort(counts.sum(axis=0))[ranks]]
    return counts[counts.sum(axis=1) > 0]


def log_folds(rng, table, change):
    """For each type, in standard errors. A natural change lies along the ways in which samples vary."""
    logs = np.log((table + 0.5) / table.sum(axis=1, keepdims=True))
    types, spread = table.shape[1], logs.std(axis=0)
    return {
        "none": np.zeros(types),
        "diffuse": 2 * np.median(spread) * rng.choice([-1, 1], types) / types**0.25,
        "natural": 1.6 * rng.normal(size=len(logs)) @ (logs - logs.mean(axis=0)) / np.sqrt(len(logs)),
        "one type": 5 * spread * (np.arange(types) == rng.integers(types // 2, types)),
    }[change]


def draw(rng, table, design, change):
    counts = table[rng.choice(len(table), len(design.groups), replace=False)]
    samples = pd.DataFrame({"g": design.groups, **design.columns})
    is_first, types, day = design.groups == 0, counts.shape[1], samples.get("day", 1.0)
    error = np.sqrt(1 / is_first.sum() + 1 / (~is_first).sum()) * (2.5 if "day" in samples else 1)
    logs = np.outer(is_first * day, error * log_folds(rng, table, change))
    if "x" in samples:
        logs += np.outer(samples["x"].clip(-1, 2), rng.choice([-0.5, 0, 0.5], types))
    for name, scale in (("donor", 1.0), ("batch", 1.0), ("donor", day if "day" in samples else 0.0)):
        if name in samples:
            logs += (np.asarray(scale) * rng.uniform(-1, 1, (len(samples), types))[samples[name]].T).T
    keep = np.exp(logs - logs.max(axis=0)) * np.where(design.shallow & is_first, 0.25, 1)[:, None]
    counts = rng.binomial(counts, keep)
    counts[counts.sum(axis=1) == 0, -1] = 1
    return counts, samples


def permanova(distances, samples, rng):
    """Anderson's pseudo-F, with Freedman and Lane's permutations, within donors if there are any."""
    count = len(samples)
    strata = samples["donor"].to_numpy() if "donor" in samples else np.zeros(count, int)
    null = linalg.orth(np.column_stack([np.eye(count)[strata], samples.filter(["x"])]))
    rest = np.eye(count) - null @ null.T
    tested = linalg.orth(rest @ np.eye(count)[samples["g"]], rcond=1e-8)
    gram, hat = -rest @ squareform(distances**2) @ rest / 2, tested @ tested.T
    orders = np.empty((PERMUTATIONS + 1, count), int)
    orders[:, np.argsort(strata)] = np.argsort(strata + rng.random(orders.shape), axis=1)
    orders[0] = np.arange(count)
    permuted = gram[orders[:, :, None], orders[:, None, :]].reshape(len(orders), -1)
    statistics = permuted @ hat.ravel() / (permuted @ (rest - hat).ravel())
    return (statistics >= statistics[0] * (1 - 1e-9)).mean()


def baselines(counts, samples, rng):
    if "day" in samples or "batch" in samples:
        return {}
    if "donor" in samples and samples.groupby("donor")["g"].nunique().max() == 1:
        counts = pd.DataFrame(counts).groupby(samples["donor"]).sum().to_numpy()
        samples = samples.groupby("donor").first().reset_index(drop=True)
    logs = np.log(counts + 0.5)
    return {
        "Bray-Curtis": permanova(
            pdist(counts / counts.sum(axis=1, keepdims=True), "braycurtis"), samples, rng
        ),
        "Aitchison": permanova(pdist(logs - logs.mean(axis=1, keepdims=True)), samples, rng),
    }


def p_values(rng, table, name, change):
    design = designs(rng)[name]
    counts, samples = draw(rng, table, design, change)
    labels = {column: samples[column].map("L{}".format) for column in samples.filter(["g", "donor", "batch"])}
    options = {"test": design.test, "contrasts": "none", "progress": False}
    overall = outof.abundance(counts, design.formula, samples=samples.assign(**labels), **options).overall
    return overall.iloc[0].to_dict() | baselines(counts, samples, rng)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="+")
    parser.add_argument(
        "--studies", type=int, default=50, help="for each table and change; 3 times with none"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("-k", default="", metavar="REGEX", help="run only the lines whose names match")
    options = parser.parse_args()
    warnings.simplefilter("ignore", outof.OutofWarning)
    rng, tables = np.random.default_rng(options.seed), [*map(read, options.tables)]
    for name, design in designs(rng).items():
        for change in ("none", "diffuse", "natural", "one type"):
            if re.search(options.k, title := f"{name}: {change}"):
                fitting = [table for table in tables if len(table) >= len(design.groups)]
                drawn = fitting * options.studies * (3 if change == "none" else 1)
                found = pd.DataFrame([p_values(rng, table, name, change) for table in drawn])
                rates = "  ".join(f"{key} {100 * rate:.1f}" for key, rate in (found < 0.05).mean().items())
                tail = f"; p < 0.005 in {100 * (found['p_value'] < 0.005).mean():.2f}" * (change == "none")
                print(f"{title:38} {len(found)} studies  {rates}{tail}", flush=True)


if __name__ == "__main__":
    main()
