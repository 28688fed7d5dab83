"""Each sample's proportion over the fitted means, in a panel for each outcome."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from outof.arrays import FloatArray
from outof.errors import OutofError
from outof.many.influence import donors_of
from outof.many.study import Study
from outof.report.plots.figures import COLOURS, GREY, as_percent, canvas, literal
from outof.report.plots.many.chosen import chosen_rows, outcome_label

_USUAL_PANELS = 16
_PANELS_ACROSS = {1: 1, 2: 2, 3: 3, 5: 5, 9: 5, 10: 5, 13: 5, 14: 5, 15: 5}  # for full rows; otherwise four
_MOST_LEVEL_LETTERS = 18  # more would collide under a panel, so they slant
_GOLDEN_RATIO = 0.618034  # the fractions of its multiples spread evenly


def plot_proportions(study: Study, outcomes: Sequence[Any] | None, ax: Any) -> Figure:
    analysis, rows = study.analysis, chosen_rows(study, outcomes, _USUAL_PANELS)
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
    with canvas(ax, (width * across + 0.6, 2.3 * down + 0.4)) as (figure, first):
        panels = [first]
        if ax is None:
            first.remove()
            panels = [figure.add_subplot(down, across, place + 1) for place in range(len(rows))]
        for panel, row, of_outcome in zip(panels, rows, shares, strict=True):
            _panel(study, panel, row, of_outcome)
        title = "share of the type and the reference" if analysis.reference else "proportion in each sample"
        if ax is None:
            figure.supylabel(title, fontsize="medium")
            figure.supxlabel(literal(settings.name), fontsize="medium")
        else:
            ax.set(ylabel=title, xlabel=literal(settings.name))
    return figure


def _panel(study: Study, ax: Any, row: int, shares: FloatArray) -> None:
    """One outcome's samples over its fitted means. Lines join a donor's samples."""
    analysis = study.analysis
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
    if study.has_two_readings and not np.isnan(result["q_value"]):
        verdict = f"share {verdict}\ncentred q = {result['centred_q_value']:.2g}"
    ax.set_title(f"{outcome_label(result.name)}\n{verdict}", fontsize="medium")
    ax.set_ylim(bottom=0)
    as_percent(ax.yaxis)
    ax.tick_params(labelsize="small")
