"""Fitted means over the data: by group, or as a curve along a covariate."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from outof.arrays import Counts, FloatArray, IntArray
from outof.errors import listed
from outof.report.plots.figures import COLOURS, MARKERS, as_percent, canvas, short
from outof.report.plots.intervals import dodge, draw_intervals, legend_above, level_ticks, value_label
from outof.report.plots.samples import MOST_POINTS, bin_means, dots, equal_bins, note_sample, sample_rows

_FEW_TRIALS = 4  # below this a row's proportion says little, so rows are pooled
_LINES = ("-", "--", "-.", ":")


@dataclass(frozen=True)
class Variable:
    """What a plot lays out along x, or by colour."""

    name: str
    values: tuple[Any, ...]  # where the means were taken
    of_rows: Any  # each row's position among them, or its own value along a curve
    is_date: bool = False


@dataclass(frozen=True)
class Overlay:
    counts: Counts
    x: Variable
    by: Variable
    means: FloatArray  # (values of by, values of x, estimate and limits)
    level: float
    held: tuple[str, ...]  # covariates that sit at their means

    @property
    def observed(self) -> FloatArray:
        return self.counts.proportions

    @property
    def sizes(self) -> FloatArray:
        return self.counts.denominators * self.counts.frequencies

    @property
    def is_pooled(self) -> bool:
        return bool(np.median(self.counts.trials) < _FEW_TRIALS)

    def label(self, series: int) -> str:
        if self.by.name:
            return short(value_label(self.by.values[series]))
        return f"fitted mean, {100 * self.level:g}% interval"


def groups_plot(overlay: Overlay, rng: np.random.Generator, ax: Any) -> Figure:
    x, by, count = overlay.x, overlay.by, len(overlay.by.values)
    with canvas(ax) as (figure, ax):
        if overlay.is_pooled:
            cells = x.of_rows * count + by.of_rows
            seen = bin_means(cells, overlay.observed, overlay.sizes)
            across, colours = np.divmod(np.arange(len(seen)), count)
            _pooled(ax, across + dodge(colours, count), seen, colours)
        else:
            _rows(ax, overlay, x.of_rows + dodge(by.of_rows, count), rng, min(0.22 / count, 0.16))
        for series, means in enumerate(overlay.means):
            places = np.arange(len(x.values)) + dodge(series, count)
            look = {"markeredgecolor": "black", "markeredgewidth": 0.8} if by.name else {"color": "black"}
            draw_intervals(
                ax, places, means, np.array([0, np.inf]), True, series, label=overlay.label(series), **look
            )
        level_ticks(ax, x.values)
        _finish(ax, overlay)
    return figure


def effect_plot(overlay: Overlay, rng: np.random.Generator, ax: Any) -> Figure:
    x, by = overlay.x, overlay.by
    with canvas(ax) as (figure, ax):
        if overlay.is_pooled:
            count = len(by.values)
            cells = (
                equal_bins(x.of_rows, int(np.clip(len(x.of_rows) // (25 * count), 5, 25))) * count
                + by.of_rows
            )
            across, seen = (bin_means(cells, own, overlay.sizes) for own in (x.of_rows, overlay.observed))
            _pooled(ax, across, seen, np.arange(len(seen)) % count)
        else:
            _rows(ax, overlay, x.of_rows, rng)
        for series, means in enumerate(overlay.means):
            look = {} if by.name else {"color": "black"}
            draw_curve(ax, np.array(x.values), means, series, label=overlay.label(series), **look)
        if x.is_date:
            ax.xaxis_date()
            ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
        _finish(ax, overlay)
    return figure


def draw_curve(ax: Any, across: FloatArray, values: FloatArray, series: int, **style: Any) -> None:
    """`values` has the estimate and its limits."""
    colour = style.pop("color", COLOURS[series])
    ax.fill_between(across, values[:, 1], values[:, 2], color=colour, alpha=0.16, linewidth=0, zorder=2)
    ax.plot(
        across,
        values[:, 0],
        color=colour,
        linestyle=_LINES[series % len(_LINES)],
        linewidth=1.8,
        zorder=3,
        **style,
    )


def _rows(ax: Any, overlay: Overlay, across: FloatArray, rng: np.random.Generator, jitter: float = 0) -> None:
    frequencies, observed = overlay.counts.frequencies, overlay.observed
    rows = sample_rows(frequencies, MOST_POINTS, rng)
    look = dots(len(rows))
    look["alpha"] = min(look["alpha"], 0.5)  # the means stand in front
    for series in range(len(overlay.by.values)):
        own = rows[overlay.by.of_rows[rows] == series]
        label = None if overlay.by.name else "data"
        ax.scatter(
            across[own] + rng.uniform(-jitter, jitter, len(own)),
            observed[own],
            color=COLOURS[series],
            marker=MARKERS[series],
            label=label,
            **look,
        )
    note_sample(ax, len(rows), frequencies)


def _pooled(ax: Any, across: FloatArray, seen: FloatArray, series: IntArray) -> None:
    look = {"s": 70, "marker": "x", "linewidths": 1.2, "zorder": 2.5}
    ax.scatter(across, seen, c=[COLOURS[own] for own in series], label="data, pooled", **look)


def _finish(ax: Any, overlay: Overlay) -> None:
    name = overlay.counts.response_name
    ax.set(xlabel=short(overlay.x.name or "rows", 50), ylabel=name)
    if name == "proportion":
        as_percent(ax.yaxis)
    title = f"{short(overlay.by.name)}: fitted means, {100 * overlay.level:g}% intervals"
    held = short(f"fitted at the mean of {listed(overlay.held, 3)}", 56)
    legend_above(ax, "\n".join([title] * bool(overlay.by.name) + [held] * bool(overlay.held)) or None)
