"""What all plots share. Importing this loads matplotlib, so callers import plot modules on demand."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
GREY = "#767676"

_STYLE: Any = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "legend.frameon": False,
    "text.usetex": False,
}


@contextmanager
def canvas(ax: Any = None, size: tuple[float, float] = (6.4, 4.2)) -> Iterator[tuple[Figure, Any]]:
    """The user's axes, or those of a new figure that pyplot does not hold on to, in our style."""
    with mpl.rc_context(_STYLE):
        if ax is None:
            ax = Figure(figsize=size, layout="constrained").subplots()
        yield ax.get_figure(root=True), ax


def literal(text: object) -> str:
    """The user's text as a label: a dollar sign is not mathematics, nor does a leading _ hide it."""
    return str(text).replace("$", r"\$").replace("_", "\u200b_", str(text).startswith("_"))
