"""scanpro's p-values for the studies that abundance_rates.py pickles to stdin."""

import contextlib
import pickle
import sys
import warnings

import numpy as np
import pandas as pd
from scanpro import scanpro


def p_values(counts, samples, paired):
    counts = np.array(counts)
    sample, kind = np.indices(counts.shape).reshape(2, -1).repeat(counts.ravel(), axis=1)
    names = np.array([f"type{k:02d}" for k in range(counts.shape[1])], dtype=object)
    cells = pd.DataFrame(samples).assign(sample=[f"s{k:02d}" for k in range(len(counts))]).iloc[sample]
    cells = cells.reset_index(drop=True).assign(type=names[kind])
    covariates = ["donor"] if paired else None
    try:
        result = scanpro(cells, "type", "x", "sample", covariates=covariates, verbosity=0)
    except ValueError:  # its robust prior can fail to bracket a root
        result = scanpro(cells, "type", "x", "sample", covariates=covariates, verbosity=0, robust=False)
    return result.results["p_values"].reindex(names).tolist()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    studies, paired = pickle.load(sys.stdin.buffer)
    with contextlib.redirect_stdout(sys.stderr):
        found = [p_values(*study, paired) for study in studies]
    pickle.dump(found, sys.stdout.buffer)
