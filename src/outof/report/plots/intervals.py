"""Estimates with their intervals: forest plots, and levels side by side in panels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from outof.arrays import FloatArray
from outof.formula.factors import label_of
from outof.report.plots.figures import COLOURS, GREY, GUIDE, MARKERS, SIZE, as_percent, canvas, panels, short

ENDS = ["estimate", "lower", "upper"]
MOST_SERIES = 7  # the palette's eighth colour is too pale for a thin line
_MOST_LABELS = 40
_MOST_MARKS = 400
_MOST_PANELS = 16
_MOST_TICKS = 20


@dataclass(frozen=True)
class Scale:
    """The axis that estimates lie along."""

    label: str
    log: bool = False
    percent: bool = False
    reference: float | None = None
    meaning: str = ""  # of the reference

    def edges(self, values: FloatArray) -> FloatArray:
        """Limits that hold every estimate. An interval that would squash the rest runs off the edge."""
        with np.errstate(divide="ignore", invalid="ignore"):
            along, guide = (
                np.log(own) if self.log else own for own in (values, np.array([self.reference], float))
            )
            widths = along[:, 2] - along[:, 1]
        known = np.append(along, guide)
        centres = np.append(along[np.isinf(along[:, 0])], [*along[:, 0], *guide])
        known, centres, widths = (own[np.isfinite(own)] for own in (known, centres, widths))
        low, high = (known.min(), known.max()) if len(known) else (0.0, 0.0)
        if len(centres) and len(widths) and not self.percent:
            reach = max(2 * np.ptp(centres), 3 * np.median(widths))
            low, high = max(low, centres.min() - reach), min(high, centres.max() + reach)
        margin = (0.2 if np.isinf(along).any() else 0.05) * (high - low or abs(high) or 1.0)
        edges = np.array([low - margin, high + margin])
        return np.exp(np.clip(edges, -300, 300)) if self.log else edges

    def apply(self, ax: Any, name: str, edges: FloatArray) -> None:
        """To the axis "x" or "y"."""
        axis = getattr(ax, f"{name}axis")
        if self.log:
            ax.set(**{f"{name}scale": "log"})
            span = edges[1] / edges[0]
            if span < 300:
                axis.set_major_locator(LogLocator(subs=(1, 2, 5) if span > 4 else range(1, 10)))
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.3g}"))
            axis.set_minor_formatter(NullFormatter())
        if self.percent:
            as_percent(axis)
        ax.set(**{f"{name}lim": edges, f"{name}label": self.label})
        if self.reference is not None:
            (ax.axvline if name == "x" else ax.axhline)(self.reference, label=self.meaning or None, **GUIDE)


def variables_of(table: pd.DataFrame, first_result: str = "estimate") -> pd.DataFrame:
    return table.iloc[:, : table.columns.get_loc(first_result)]


def setting_labels(variables: pd.DataFrame) -> list[str]:
    """A label a row. Numbers carry their variable's name where there are several variables."""
    named = [len(variables.columns) > 1 and own.kind in "fiub" for own in variables.dtypes]
    return [
        ", ".join(
            f"{name} " * tag + value_label(own) for name, tag, own in zip(variables, named, row, strict=True)
        )
        or "overall"
        for row in variables.astype(object).to_numpy()
    ]


def value_label(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) and value % 1 else label_of(value)


def draw_intervals(
    ax: Any,
    places: FloatArray,
    values: FloatArray,
    edges: FloatArray,
    upright: bool,
    series: int = 0,
    **style: Any,
) -> None:
    """`values` has the ENDS. Past the edges, an estimate is a hollow arrowhead, and a limit a full one."""
    colour, many = style.pop("color", COLOURS[series]), len(places) > 2 * _MOST_LABELS
    estimate, lower, upper = np.clip(values, *edges).T
    thin = {"linewidth": 0.6, "alpha": 0.4} if many else {"linewidth": 1.5}
    (ax.vlines if upright else ax.hlines)(places, lower, upper, color=colour, zorder=3, **thin)
    sides = (values[:, 0] > edges[1]).astype(int) - (values[:, 0] < edges[0])
    for side, marker in ((0, MARKERS[series]), (-1, "<v"[upright]), (1, ">^"[upright])):
        if (own := sides == side).any() or not side:
            points = (places[own], estimate[own]) if upright else (estimate[own], places[own])
            look = {"markerfacecolor": "white", "clip_on": False, "markersize": 7} if side else style
            ax.plot(*points, marker, color=colour, zorder=4, **{"markersize": 2 if many else 5.5} | look)
    if not many:
        for end, beyond, carets in (
            (lower, values[:, 1] < edges[0], (4, 7)),
            (upper, values[:, 2] > edges[1], (5, 6)),
        ):
            own = beyond & (sides == 0)  # matplotlib numbers its carets
            points = (places[own], end[own]) if upright else (end[own], places[own])
            ax.plot(*points, marker=carets[upright], linestyle="", color=colour, markersize=6)
        for place in places[np.isnan(values[:, 0])]:
            where, inside = (
                ((place, 0.5), ax.get_xaxis_transform())
                if upright
                else ((0.5, place), ax.get_yaxis_transform())
            )
            look = {"rotation": 90 * upright, "ha": "center", "va": "center", "fontsize": "x-small"}
            ax.text(*where, "no estimate", transform=inside, color=GREY, backgroundcolor="white", **look)


def draw_forest(ax: Any, variables: pd.DataFrame, values: FloatArray, scale: Scale) -> None:
    """A line a row. Rows too many to label are ranked, and an evenly spaced few hundred are drawn."""
    title, count = ", ".join(map(str, variables.columns)), len(values)
    if count > _MOST_LABELS:
        ranks = np.unique(np.linspace(0, count - 1, _MOST_MARKS).round().astype(int))
        values, places = values[np.argsort(values[:, 0], kind="stable")[ranks]], ranks + 1.0
        ax.set_ylabel(
            f"{short(title, 40)}\n(rank{f'; {len(ranks)} of {count:,} drawn' * (len(ranks) < count)})"
        )
    else:
        places = np.arange(count, dtype=float)
        ax.set_yticks(places, [short(own, 30) for own in setting_labels(variables)])
        ax.set(ylim=(count - 0.4, -0.6), ylabel=short(title or "rows", 30))
    edges = scale.edges(values)
    scale.apply(ax, "x", edges)
    draw_intervals(ax, places, values, edges, upright=False)
    if scale.meaning:
        legend_above(ax)


def forest_height(count: int) -> float:
    return SIZE[1] if count > _MOST_LABELS else 1.4 + (0.3 if count < 10 else 0.22) * max(count, 2)


def forest_plot(variables: pd.DataFrame, table: pd.DataFrame, scale: Scale, ax: Any) -> Figure:
    longest = max(map(len, setting_labels(variables.head(_MOST_LABELS))), default=0)
    width = SIZE[0] + 0.06 * np.clip(longest - 16, 0, 14)
    with canvas(ax, (width, forest_height(len(table)))) as (figure, ax):
        draw_forest(ax, variables, table[ENDS].to_numpy(float), scale)
    return figure


def legend_above(ax: Any, title: str | None = None) -> None:
    """Clear of the data, in as many columns as its labels allow."""
    if labels := ax.get_legend_handles_labels()[1]:
        ax.legend(title=title, loc="lower left", bbox_to_anchor=(0, 1), **_legend_style(labels))


def _legend_style(labels: list[str]) -> dict[str, Any]:
    spacing = {"borderaxespad": 0.2, "columnspacing": 1.2, "handletextpad": 0.4, "alignment": "left"}
    widths = [max(map(len, own.split("\n"))) + 6 for own in labels]
    return {
        "ncols": len(labels) if sum(widths) <= 60 else max(60 // max(widths), 1),
        "fontsize": "small",
        "title_fontsize": "small",
        **spacing,
    }


def level_ticks(ax: Any, levels: Sequence[Any], room: int = 50) -> None:
    """Levels at 0, 1, 2, ... along x, slanted if they need more than `room` letters."""
    places = range(0, len(levels), -(-len(levels) // _MOST_TICKS))
    labels = [short(value_label(levels[place]), 18) for place in places]
    crowded = len(labels) * (max(map(len, labels)) + 1) > room
    slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    ax.set_xticks(places, labels, **slant)
    ax.set_xlim(-0.6, len(levels) - 0.4)


def dodge(series: Any, count: int) -> FloatArray:
    """How far each of several series stands from its level's tick."""
    return np.asarray((series - (count - 1) / 2) * min(0.7 / count, 0.3))


def levels_plot(variables: pd.DataFrame, table: pd.DataFrame, scale: Scale, ax: Any) -> Figure:
    """The first variable along x, the second by colour, and a panel for each setting of the others.

    Where those would not fit, or the user's axes would have to hold several panels, it is a forest plot.
    """
    coded = [pd.factorize(variables[name]) for name in variables]
    if len(coded) < 2 or len(coded[0][1]) > _MOST_TICKS or len(coded[1][1]) > MOST_SERIES:
        return forest_plot(variables, table, scale, ax)
    which, titles = pd.factorize(pd.Series(setting_labels(variables.iloc[:, 2:])))
    if len(titles) > (_MOST_PANELS if ax is None else 1):
        return forest_plot(variables, table, scale, ax)
    (across, levels), (series, names) = coded[:2]
    values, (x, by) = table[ENDS].to_numpy(float), variables.columns[:2]
    edges, places, single = scale.edges(values), across + dodge(series, len(names)), len(titles) == 1
    frame: Any = (
        canvas(ax) if single else panels(len(titles), (max(2.4, 0.16 * len(levels) * len(names)), 2.1), True)
    )
    with frame as (figure, axes):
        for number, panel in enumerate([axes] if single else axes):
            scale.apply(panel, "y", edges)
            for own, name in enumerate(names):
                rows = (which == number) & (series == own)
                label = short(f"{by} {value_label(name)}")
                draw_intervals(panel, places[rows], values[rows], edges, True, own, label=label)
            level_ticks(panel, list(levels), 50 if single else 28)
            panel.set_xlabel(short(x, 40))
            if single:
                legend_above(panel)
            else:
                panel.set_title(
                    short(f"{variables.columns[2]} " * (len(coded) == 3) + titles[number]), fontsize="medium"
                )
                panel.set_ylabel("")
        if not single:
            handles, labels = axes[0].get_legend_handles_labels()
            figure.legend(handles, labels, loc="outside upper center", **_legend_style(labels))
            figure.supylabel(scale.label, fontsize="medium")
    return figure  # type: ignore[no-any-return]
