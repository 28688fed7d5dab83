"""Writes the simulated study that is bundled as `cell_counts`.

python make_cell_counts.py > cell_counts.csv
"""

import sys

import numpy as np
import pandas as pd

# Each type's cells per unit of blood in controls, and the factor by which the disease changes that.
TYPES = {
    "CD4 T": (30, 1),
    "CD8 T": (16, 1),
    "Monocyte": (22, 3.5),
    "B": (10, 1),
    "NK": (12, 0.4),
    "Treg": (3, 1),
    "Dendritic": (2, 1),
    "MAIT": (2.5, 1),
    "Plasma": (0.4, 1),
    "Neutrophil": (1e-9, 1.5e9),
}

rng = np.random.default_rng(1)
donors = [f"{letter}{number}" for letter in "CD" for number in range(1, 7)]
ill = np.repeat([0, 1], 6)
levels, folds = np.array(list(TYPES.values())).T
amounts = (
    levels
    * folds ** ill[:, None]
    * rng.lognormal(0, 0.2 + 0.08 / np.sqrt(np.maximum(levels, 0.2)), (12, len(TYPES)))
)
amounts[donors.index("D4"), list(TYPES).index("Plasma")] *= 60  # one donor with a burst of plasma cells
counts = rng.multinomial(rng.integers(1500, 6000, 12), amounts / amounts.sum(axis=1, keepdims=True))
table = pd.DataFrame(counts, columns=list(TYPES)).assign(
    donor=donors, condition=np.array(["control", "disease"])[ill], batch=["first", "second"] * 6
)
long = table.melt(["donor", "condition", "batch"], var_name="cell_type", value_name="cells")
long[long["cells"] > 0].sort_values("donor", kind="stable").to_csv(sys.stdout, index=False)
