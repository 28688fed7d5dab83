"""The effects on many outcomes, as intervals or as a volcano, with a panel for each reading."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.errors import OutofError
from outof.many.study import Study
from outof.report.plots.figures import COLOURS, GREY, MARKERS, canvas, label_points, literal, short
from outof.report.plots.intervals import LETTERS_AN_INCH, MOST_SERIES, legend_style
from outof.report.plots.many.chosen import chosen_rows, outcome_label
from outof.report.plots.samples import MOST_POINTS, dots
from outof.report.text.labels import ESTIMATE_AND_LIMITS
from outof.report.text.outcomes import (
    CENTRED,
    LINEAGE,
    SHARE,
    WITHIN_LINEAGE,
    Reading,
    effect_title,
    readings,
)

# What can be read in one figure.
_USUAL_INTERVALS, _USUAL_LABELS = 50, 10
_MOST_CONTRASTS = 3 * MOST_SERIES  # all the pairs of seven groups
_WIDTHS = {1: 6.4, 2: 8.4}  # in inches, by the number of panels
_VOLCANO_HEIGHT, _LEGEND_LINE = 4.4, 0.2  # inches
_SMALLEST_P = 1e-300


def plot_effects(study: Study, outcomes: Sequence[Any] | None, ax: Any) -> Figure:
    contrasts = _chosen_contrasts(study)
    rows = _by_estimate(study, chosen_rows(study, outcomes, math.ceil(_USUAL_INTERVALS / len(contrasts))))
    shown = readings(study) if ax is None else readings(study)[:1]
    with _figure(study, ax, len(shown), _height(len(rows), len(contrasts)), contrasts) as (figure, panels):
        for panel, reading in zip(panels, shown, strict=True):
            _forest(study, panel, reading, rows, contrasts, labelled=panel is panels[0])
        if outcomes is None and len(rows) < (count := len(study.analysis.table)):
            panels[0].set_ylabel(f"the {len(rows)} of {count:,} with the smallest p-values")
    return figure


def plot_lineages(study: Study, outcomes: Sequence[Any] | None, ax: Any) -> Figure:
    if (lineages := study.of_lineages()) is None:
        raise OutofError("There are no lineages to draw. Fit again with abundance(..., lineage=).")
    if ax is not None:
        raise OutofError("ax= holds one panel, and this plot has two. Leave it out.")
    contrasts, table = _chosen_contrasts(study), study.analysis.table
    most = math.ceil(_USUAL_INTERVALS / len(contrasts))
    p_values = table[WITHIN_LINEAGE.prefix + "p_value"].to_numpy()
    types = np.argsort(p_values)[:most] if outcomes is None else chosen_rows(study, outcomes, most)
    types = types[np.lexsort([types, pd.factorize(table["lineage"])[0][types]])]
    types = types[~np.isnan(p_values[types])]
    groups = chosen_rows(lineages, None, most)
    height = _height(max(len(types), len(groups)), len(contrasts))
    with _figure(study, None, 2, height, contrasts) as (figure, (left, right)):
        _forest(lineages, left, LINEAGE, groups, contrasts, labelled=True)
        _forest(study, right, WITHIN_LINEAGE, types, contrasts, labelled=False)
        names = (f"{name} in {lineage}" for name, lineage in table["lineage"].iloc[types].items())
        right.set_yticks(range(len(types)), [*map(outcome_label, names)])
    return figure


def plot_volcano(study: Study, outcomes: Sequence[Any] | None, ax: Any) -> Figure:
    contrasts, named = _chosen_contrasts(study), None if outcomes is None else chosen_rows(study, outcomes, 0)
    shown = readings(study) if ax is None else readings(study)[:1]
    with _figure(study, ax, len(shown), _VOLCANO_HEIGHT, contrasts, has_intervals=False) as (figure, panels):
        clouds = [
            _cloud(study, panel, each, contrasts, named) for panel, each in zip(panels, shown, strict=True)
        ]
        panels[0].set_ylabel("−log₁₀ p")
        for panel in panels:
            panel.set_ylim(0, max(each.get_ylim()[1] for each in panels))
    for panel, cloud in zip(panels, clouds, strict=True):
        label_points(panel, *cloud)
    return figure


def _chosen_contrasts(study: Study) -> IntArray:
    """Their positions among an outcome's rows. Of too many, those with the smallest p-values."""
    analysis = study.analysis
    if analysis.contrasts.empty:
        raise OutofError('A joint test has no effect to draw. Fit again with contrasts="pairs" or "control".')
    least = np.fmin.reduce(analysis.contrasts["p_value"].to_numpy().reshape(len(analysis.table), -1))
    return np.sort(np.argsort(least, kind="stable")[:_MOST_CONTRASTS])


def _contrast(study: Study, reading: Reading, number: int) -> pd.DataFrame:
    """One contrast, with a row an outcome."""
    table = study.analysis.contrasts
    return reading.columns(table.iloc[number :: len(table) // len(study.analysis.table)])


def _by_estimate(study: Study, rows: IntArray) -> IntArray:
    return rows[np.argsort(-_contrast(study, SHARE, 0)["estimate"].to_numpy()[rows], kind="stable")]


def _height(rows: int, contrasts: int) -> float:
    return 1.6 + rows * (0.14 + 0.12 * contrasts)


def _look(series: int) -> tuple[str, str]:
    """A colour and a marker. The triangles are kept for infinite estimates."""
    return COLOURS[series % MOST_SERIES], MARKERS[series // MOST_SERIES]


@contextmanager
def _figure(
    study: Study, ax: Any, count: int, height: float, contrasts: IntArray, has_intervals: bool = True
) -> Iterator[tuple[Figure, list[Any]]]:
    """Panels side by side, with their legend above and the effect's name below."""
    analysis, handles = study.analysis, []
    names = analysis.contrasts["contrast"].iloc[: len(analysis.contrasts) // len(analysis.table)]
    for series, name in enumerate(names.iloc[contrasts] if study.has_contrasts else ()):
        colour, marker = _look(series)
        handles.append(Line2D([], [], color=colour, marker=marker, markersize=5, label=short(name, 30)))
    found: dict[str, Any] = {
        "color": GREY if handles else COLOURS[0],
        "marker": "o",
        "markersize": 5,
        "linestyle": "",
    }
    handles.append(Line2D([], [], label=f"filled: q < {1 - analysis.job.level:.3g}", **found))
    labels = [str(handle.get_label()) for handle in handles]
    letters = int(LETTERS_AN_INCH * _WIDTHS[count])
    style = legend_style(labels, letters)
    if len(contrasts) < len(names):
        style["title"] = f"the {len(contrasts)} of {len(names):,} contrasts with the smallest p-values"
    lines = math.ceil(len(labels) / style["ncols"]) * max(label.count("\n") + 1 for label in labels)
    intervals = f" ({100 * analysis.job.level:g}% interval)" * has_intervals
    title = literal(textwrap.fill(effect_title(study, of_contrasts=True) + intervals, letters))
    with canvas(ax, (_WIDTHS[count], height + _LEGEND_LINE * lines)) as (figure, first):
        if ax is None:
            first.remove()
            yield figure, list(figure.subplots(1, count, squeeze=False)[0])
            figure.supxlabel(title, fontsize="medium")
            figure.legend(handles, labels, loc="outside upper center", **style)
        else:
            yield figure, [ax]
            ax.set_xlabel(title)
            ax.legend(handles, labels, **style | {"ncols": 1})


def _frame(panel: Any, reading: Reading, numbers: FloatArray) -> FloatArray:
    """Set the panel's title and its axis of effects, and give that axis's ends."""
    finite = np.append(numbers[np.isfinite(numbers)], 0.0)
    edges = np.array([finite.min(), finite.max()]) + np.array([-0.12, 0.12]) * (np.ptp(finite) or 1.0)
    panel.axvline(0, color=GREY, linewidth=0.8)
    panel.set_xlim(edges)
    if reading.question:
        panel.set_title(f"{reading.name}\n{textwrap.fill(reading.question, 45)}", fontsize="small")
    return np.asarray(edges)


def _points(
    panel: Any, estimates: FloatArray, heights: FloatArray, found: BoolArray, series: int, **style: Any
) -> None:
    """An infinite estimate is an arrow at the edge. A point is filled if its q-value is small."""
    (colour, marker), places = _look(series), np.clip(estimates, *panel.get_xlim())
    signs = np.where(np.isinf(estimates), np.sign(estimates), 0)
    for sign, shape in ((0, marker), (-1, "<"), (1, ">")):
        if (chosen := signs == sign).any():
            look = {"marker": shape, "edgecolors": colour, "zorder": 3, "clip_on": False, **style}
            faces = list(np.where(found[chosen], colour, "white"))
            panel.scatter(places[chosen], heights[chosen], facecolors=faces, **look)


def _forest(
    study: Study, panel: Any, reading: Reading, rows: IntArray, contrasts: IntArray, labelled: bool
) -> None:
    tables = [_contrast(study, reading, number).iloc[rows] for number in contrasts]
    edges = _frame(panel, reading, np.array([table[ESTIMATE_AND_LIMITS] for table in tables]))
    for series, table in enumerate(tables):
        places = np.arange(len(rows), dtype=np.float64) + (series - (len(tables) - 1) / 2) * 0.8 / len(tables)
        lower, upper = np.clip(table[["lower", "upper"]].to_numpy().T, *edges)
        panel.hlines(places, lower, upper, color=_look(series)[0], linewidth=1.4)
        found = table["q_value"].to_numpy() < 1 - study.analysis.job.level
        _points(panel, table["estimate"].to_numpy(), places, found, series, s=26)
    if len(tables) > 1:
        panel.hlines(np.arange(len(rows) - 1) + 0.5, *edges, color=GREY, linewidth=0.4, alpha=0.5)
    elif reading is SHARE:
        gaps = _contrast(study, SHARE, 0)["estimate"] - _contrast(study, CENTRED, 0)["estimate"]
        if np.isfinite(typical := gaps.median()):
            panel.axvline(typical, color=COLOURS[1], linewidth=1, linestyle="--")
            place = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points", "ha": "right"}
            panel.annotate(
                "typical type", (typical, 1), (-3, -8), color=COLOURS[1], fontsize="x-small", **place
            )
    names = study.analysis.table.index[rows]
    panel.set_yticks(range(len(rows)), [outcome_label(name) if labelled else "" for name in names])
    panel.set_ylim(len(rows) - 0.4, -0.6)


def _cloud(
    study: Study, panel: Any, reading: Reading, contrasts: IntArray, named: IntArray | None
) -> tuple[FloatArray, FloatArray, list[str]]:
    """Draw a volcano, and give the places and names of the points to label."""
    tests = [_contrast(study, reading, number)[["estimate", "p_value", "q_value"]] for number in contrasts]
    estimates, p_values, q_values = np.array(tests).transpose(2, 0, 1)
    heights = -np.log10(np.maximum(p_values, _SMALLEST_P))
    found, edges = q_values < 1 - study.analysis.job.level, _frame(panel, reading, estimates)
    style = dots(heights.size) | {"linewidths": 0.8, "alpha": 0.8}
    for series, of_series in enumerate(heights):
        # The highest points are all drawn, and of the dense rest a share.
        order = np.argsort(-of_series, kind="stable")[: np.isfinite(of_series).sum()]
        rest = order[MOST_POINTS :: math.ceil(len(of_series) / MOST_POINTS)]
        drawn = np.union1d(np.r_[order[:MOST_POINTS], rest], [] if named is None else named).astype(int)
        drawn = drawn[np.isfinite(of_series[drawn])]
        _points(panel, estimates[series, drawn], of_series[drawn], found[series, drawn], series, **style)
    best = np.nan_to_num(heights, nan=-1).argmax(axis=0), np.arange(heights.shape[1])
    if named is None:
        named = np.argsort(-heights[best], kind="stable")[:_USUAL_LABELS]
        named = named[found[best][named]]
    named = named[np.isfinite(heights[best][named])]
    labels = [*map(outcome_label, study.analysis.table.index[named])]
    return np.clip(estimates[best][named], *edges), heights[best][named], labels
