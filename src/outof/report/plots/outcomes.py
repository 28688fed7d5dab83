"""Plots of many outcomes: samples over fitted means, effects, and dispersion against the mean."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter
from scipy import special

from outof.arrays import FloatArray, IntArray
from outof.data.matching import name_of
from outof.errors import OutofError, check_choice, suggestion
from outof.many.analysis import Analysis
from outof.many.influence import donors_of
from outof.report.plots.figures import COLOURS, GREY, canvas, label_points, literal
from outof.report.plots.samples import CROWDED
from outof.report.text.labels import ESTIMATE_AND_LIMITS
from outof.report.text.outcomes import effect_title, strongest

# What can be read in one figure: by default, and at the most when the user names the outcomes.
_USUAL_PANELS, _USUAL_INTERVALS, _USUAL_LABELS = 16, 40, 20
_MOST_PANELS = 60
_MOST_POINTS = 20_000  # of dispersions; more add nothing to the cloud
_MOST_SEARCHED = 1_000  # names, for one like a misspelt name; the search is slow
_PANELS_ACROSS = {1: 1, 2: 2, 3: 3, 5: 5, 9: 5, 10: 5, 13: 5, 14: 5, 15: 5}  # for full rows; otherwise four
_MOST_LEVEL_LETTERS = 18  # more would collide under a panel, so they slant
_LOGIT_AXIS_FROM = 0.7  # a log axis would squash proportions above this
_NARROW_SPAN = 4  # an axis that spans less than this factor may have no major tick
_GOLDEN_RATIO = 0.618034  # the fractions of its multiples spread evenly
_PERCENT = FuncFormatter(lambda value, _: f"{100 * value:.4g}%")


def plot_outcomes(analysis: Analysis, kind: str, outcomes: Sequence[Any] | None, ax: Any) -> Figure:
    check_choice("kind", kind, ["proportions", "effects", "dispersion"])
    if kind == "proportions":
        return _proportions(analysis, _rows(analysis, outcomes, _USUAL_PANELS), ax)
    if kind == "effects":
        most = _USUAL_INTERVALS // max(len(analysis.job.plan.contrasts), 1) + 1
        return _effects(analysis, _rows(analysis, outcomes, most), ax)
    few = outcomes is not None or len(analysis.table) <= _USUAL_LABELS
    return _dispersion(analysis, _rows(analysis, outcomes, _USUAL_LABELS) if few else np.empty(0, int), ax)


def _label(outcome: object) -> str:
    return literal(textwrap.fill(name_of(outcome), 22, max_lines=3, placeholder="…"))


def _rows(analysis: Analysis, outcomes: Sequence[Any] | None, most: int) -> IntArray:
    """The positions of the outcomes that are named, or else of at most `most`, by their p-values."""
    names = analysis.table.index
    if outcomes is None:
        return np.arange(len(names)) if len(names) <= most else strongest(analysis, most)
    wanted = [outcomes] if np.isscalar(outcomes) else list(outcomes)
    for name in wanted:
        if name not in names:
            raise OutofError(f"There is no outcome {name!r}. {suggestion(str(name), names[:_MOST_SEARCHED])}")
    rows = np.asarray(names.get_indexer_for(wanted))
    if not 0 < len(rows) <= _MOST_PANELS:
        raise OutofError(
            f"A plot can show from 1 to {_MOST_PANELS} outcomes, not {len(rows):,}. Choose some."
        )
    return rows


def _proportions(analysis: Analysis, rows: IntArray, ax: Any) -> Figure:
    if ax is not None and len(rows) > 1:
        raise OutofError(
            f"ax= holds one panel, and there are {len(rows)} outcomes. Choose one with outcomes=."
        )
    settings = analysis.job.plan.settings
    across = _PANELS_ACROSS.get(len(rows), 4)
    down = math.ceil(len(rows) / across)
    width = max(1.9, 0.45 * len(settings.labels)) if settings.values is None else 1.9
    successes, trials = analysis.source.take(rows)
    shares = successes / np.where(trials > 0, trials, np.nan)
    with canvas(ax, (width * across + 0.6, 2.2 * down + 0.4)) as (figure, first):
        panels = [first]
        if ax is None:
            first.remove()
            panels = [figure.add_subplot(down, across, place + 1) for place in range(len(rows))]
        for panel, row, of_outcome in zip(panels, rows, shares, strict=True):
            _panel(analysis, panel, row, of_outcome)
        title = "share of the type and the reference" if analysis.reference else "proportion in each sample"
        if ax is None:
            figure.supylabel(title, fontsize="medium")
            figure.supxlabel(literal(settings.name), fontsize="medium")
        else:
            ax.set(ylabel=title, xlabel=literal(settings.name))
    return figure


def _panel(analysis: Analysis, ax: Any, row: int, shares: FloatArray) -> None:
    """One outcome's samples over its fitted means. Lines join a donor's samples."""
    settings, result = analysis.job.plan.settings, analysis.table.iloc[row]
    donors, names = donors_of(analysis)
    x = settings.of_samples.astype(float)
    if settings.values is None:
        places = np.arange(len(settings.labels))
        x += 0.4 * ((donors * _GOLDEN_RATIO) % 1 - 0.5)  # a donor keeps its place within each group
        ax.hlines(analysis.fitted[row], places - 0.33, places + 0.33, color="black", linewidth=1.8, zorder=2)
        crowded = sum(map(len, settings.labels)) > _MOST_LEVEL_LETTERS
        slanted = {"rotation": 35, "ha": "right"} if crowded else {}
        ax.set_xticks(places, [*map(literal, settings.labels)], **slanted)
        colours = [COLOURS[group % len(COLOURS)] for group in settings.of_samples.astype(int)]
    else:
        ax.plot(settings.values, analysis.fitted[row], color="black", linewidth=1.8, zorder=2)
        colours = [COLOURS[0]] * len(x)
    for donor in np.flatnonzero(np.bincount(donors) > 1):
        samples = np.flatnonzero(donors == donor)
        samples = samples[np.argsort(x[samples])]
        ax.plot(x[samples], shares[samples], color=GREY, linewidth=0.6, alpha=0.6, zorder=1)
    ax.scatter(
        x, shares, c=colours, s=22 if len(x) < 50 else 8, alpha=0.85, linewidths=0, zorder=3, clip_on=False
    )
    if decisive := result.get("hangs_on"):
        samples = np.flatnonzero(donors == names.index(decisive))
        sample = samples[np.argmax(np.nan_to_num(np.abs(shares[samples] - np.nanmedian(shares))))]
        style = {"textcoords": "offset points", "ha": "right", "va": "center", "fontsize": "small"}
        ax.annotate(literal(decisive), (x[sample], shares[sample]), (-5, 0), **style)
    verdict = "no test" if np.isnan(result["q_value"]) else f"q = {result['q_value']:.2g}"
    ax.set_title(f"{_label(result.name)}\n{verdict}", fontsize="medium")
    ax.set_ylim(bottom=0)
    ax.yaxis.set_major_formatter(_PERCENT)
    ax.tick_params(labelsize="small")


def _effects(analysis: Analysis, rows: IntArray, ax: Any) -> Figure:
    count = len(analysis.contrasts) // len(analysis.table)
    if not count:
        raise OutofError('A joint test has no effect to draw. Fit again with contrasts="pairs" or "control".')
    rows = rows[np.argsort(-analysis.contrasts["estimate"].to_numpy()[rows * count], kind="stable")]
    shown = analysis.contrasts.iloc[(rows[:, None] * count + np.arange(count)).ravel()]
    numbers = shown[ESTIMATE_AND_LIMITS].to_numpy()
    finite = np.append(numbers[np.isfinite(numbers)], 0.0)
    edges = np.array([finite.min(), finite.max()]) + np.array([-0.12, 0.12]) * (np.ptp(finite) or 1.0)
    threshold = 1 - analysis.job.level
    with canvas(ax, (6.4, 1.4 + len(rows) * (0.12 + 0.15 * count))) as (figure, ax):
        ax.axvline(0, color=GREY, linewidth=0.8)
        for number in range(count):
            of_contrast, colour = shown.iloc[number::count], COLOURS[number % len(COLOURS)]
            places = np.arange(len(rows), dtype=np.float64) + (number - (count - 1) / 2) * 0.7 / count
            _intervals(ax, of_contrast, places, edges, colour, threshold)
            if count > 1:
                ax.plot([], [], color=colour, label=literal(of_contrast["contrast"].iloc[0]))
        if count == 1 and "centred_estimate" in shown and not analysis.reference:
            typical = (shown["estimate"] - shown["centred_estimate"]).median()
            ax.axvline(typical, color=COLOURS[1], linewidth=1, linestyle="--", label="typical type")
        ax.plot([], [], "o", color=COLOURS[0] if count == 1 else GREY, label=f"q < {threshold:.3g}")
        ax.set_yticks(range(len(rows)), [*map(_label, analysis.table.index[rows])])
        ax.set(ylim=(len(rows) - 0.4, -0.6), xlim=edges)
        ax.set_xlabel(literal(f"{effect_title(analysis)} ({100 * analysis.job.level:g}% interval)"))
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, fontsize="small")
    return figure


def _intervals(
    ax: Any, rows: pd.DataFrame, places: FloatArray, edges: FloatArray, colour: str, threshold: float
) -> None:
    """An infinite estimate is an arrow at the edge. A point is filled if its q-value is small."""
    estimate, lower, upper = np.clip(rows[ESTIMATE_AND_LIMITS].to_numpy().T, *edges)
    ax.hlines(places, lower, upper, color=colour, linewidth=1.4)
    faces = np.where(rows["q_value"] < threshold, colour, "white")
    signs = np.where(np.isinf(rows["estimate"]), np.sign(rows["estimate"]), 0)
    for sign, marker in ((0, "o"), (-1, "<"), (1, ">")):
        if (chosen := signs == sign).any():
            style = {"marker": marker, "edgecolors": colour, "zorder": 3, "clip_on": False}
            ax.scatter(estimate[chosen], places[chosen], s=30, facecolors=list(faces[chosen]), **style)


def _dispersion(analysis: Analysis, labelled: IntArray, ax: Any) -> Figure:
    job, mean = analysis.job, analysis.mean
    dispersion = job.family.dispersions["log"]
    values = analysis.table[dispersion.parameter].to_numpy()
    known = np.flatnonzero(np.isfinite(values))
    if not len(known):
        raise OutofError("No outcome could be fitted, so there is no dispersion to draw. See the flags.")
    drawn = np.union1d(known[:: math.ceil(len(known) / _MOST_POINTS)], labelled)
    along = special.expit(np.linspace(special.logit(np.nanmin(mean)), special.logit(np.nanmax(mean)), 200))
    theta = job.shared.theta.of(np.full(len(along), -1), along * (1 - along))[:, 0]
    with canvas(ax) as (figure, ax):
        many = len(drawn) > CROWDED
        style = {"s": 4 if many else 26, "alpha": 0.3 if many else 0.9, "linewidths": 0, "rasterized": many}
        ax.scatter(mean[drawn], values[drawn], color=COLOURS[0], **style)
        ax.plot(
            along, job.dispersion.reported(theta, along * (1 - along)), color=COLOURS[1], label="shared trend"
        )
        xscale = "logit" if along[-1] > _LOGIT_AXIS_FROM else "log"
        ax.set(xscale=xscale, yscale="log", xlabel="mean proportion")
        ax.set_ylabel(f"{dispersion.symbol} ({dispersion.direction})")
        ax.xaxis.set_major_formatter(_PERCENT)
        ax.xaxis.set_minor_formatter(_PERCENT if along[-1] < _NARROW_SPAN * along[0] else NullFormatter())
        ax.legend()
        named = np.intersect1d(labelled, known)
        label_points(ax, mean[named], values[named], [*map(_label, analysis.table.index[named])])
    return figure
