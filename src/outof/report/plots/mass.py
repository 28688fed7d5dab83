"""Probability mass at several settings of a distribution's parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from outof.arrays import FloatArray
from outof.report.plots.figures import COLOURS, MARKERS, canvas
from outof.report.plots.intervals import legend_above

_MOST_MARKED = 70  # more markers would run together
_SYMBOLS = {"mu": "μ", "rho": "ρ", "nu": "ν"}


def mass_plot(
    name: str, parameters: Mapping[str, Any], counts: FloatArray, masses: FloatArray, ax: Any
) -> Figure:
    """The arrays have a column a setting. Further calls on the same axes take new colours."""
    labels = [
        [f"{_SYMBOLS.get(key, key)} = {float(value):.6g}" for value in values]
        for key, values in parameters.items()
    ]
    varying = [texts for texts in labels if len(set(texts)) > 1]
    shared = ", ".join([name, *(texts[0] for texts in labels if texts not in varying)])
    with canvas(ax) as (figure, ax):
        for column in range(counts.shape[1]):
            across, rows = np.unique(counts[:, column], return_index=True)
            number = len(ax.lines) % len(COLOURS)
            look = {"marker": MARKERS[number] if len(rows) <= _MOST_MARKED else "", "color": COLOURS[number]}
            label = ", ".join(texts[column] for texts in varying) or shared
            ax.plot(across, masses[rows, column], markersize=4, linewidth=1.2, label=label, **look)
        ax.update_datalim([(counts.min(), 0)])
        ax.locator_params("x", integer=True)
        ax.set(xlabel="count", ylabel="probability")
        legend_above(ax, shared if varying else None)
    return figure
