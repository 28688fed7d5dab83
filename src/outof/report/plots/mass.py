"""Probability mass at several settings of a distribution's parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from outof.arrays import FloatArray
from outof.report.plots.figures import COLOURS, MARKERS, canvas
from outof.report.plots.intervals import legend_above

_MOST_MARKED = 70
_SYMBOLS = {"mu": "μ", "rho": "ρ", "nu": "ν"}


def mass_plot(
    name: str, parameters: Mapping[str, Any], counts: FloatArray, masses: FloatArray, ax: Any
) -> Figure:
    """The arrays have a column a setting. Further calls on the same axes take new colours."""
    texts = {
        key: [f"{_SYMBOLS.get(key, key)} = {float(value):.6g}" for value in own]
        for key, own in parameters.items()
    }
    varying = [own for own in texts.values() if len(set(own)) > 1]
    shared = ", ".join([name, *(own[0] for own in texts.values() if own not in varying)])
    with canvas(ax) as (figure, ax):
        for column in range(counts.shape[1]):
            across, rows = np.unique(counts[:, column], return_index=True)
            number = len(ax.lines) % len(COLOURS)
            look = {"marker": MARKERS[number] * (len(rows) <= _MOST_MARKED), "color": COLOURS[number]}
            label = ", ".join(own[column] for own in varying) or shared
            ax.plot(across, masses[rows, column], markersize=4, linewidth=1.2, label=label, **look)
        ax.update_datalim([(counts.min(), 0)])
        ax.locator_params("x", integer=True)
        ax.set(xlabel="count", ylabel="probability")
        legend_above(ax, shared if varying else None)
    return figure
