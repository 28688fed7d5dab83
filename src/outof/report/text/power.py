"""The results of a power simulation, as text and as curves."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from outof.report.text.tables import printable, table_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHARES = ("power", "false_positive", "coverage")
_USUAL_TARGET = 0.8


def power_text(table: pd.DataFrame) -> str:
    """Each rate with its Monte Carlo error beside it."""
    shown = table.drop(columns=[name for name in table if name.endswith("_se")] + ["infinite"])
    shown["trials"], shown["effect"] = table["trials"].round(1), table["effect"].round(4)
    for name in filter(table.__contains__, (*_SHARES, "bias")):
        pattern = "{:6.1%} ({:.1%})" if name in _SHARES else "{:6.3f} ({:.3f})"
        pairs = zip(table[name], table[f"{name}_se"], strict=True)
        shown[name] = ["" if pd.isna(value) else pattern.format(value, error) for value, error in pairs]
    if table["term"].nunique() == 1 and shown["effect"].nunique() == 1:
        title = f"Power to detect {table['term'].iloc[0]} = {shown['effect'].iloc[0]:g}"
        return f"{printable(title)}\n{table_text(shown.drop(columns=['term', 'effect']))}"
    return table_text(shown)


def plot_power(table: pd.DataFrame, ax: Any = None) -> "Figure":
    """Against the trials, a line for each number of donors; against the donors if the trials do not vary."""
    from matplotlib.ticker import PercentFormatter

    from outof.report.plots.figures import GREY, MARKERS, canvas, literal

    term = table["term"].iloc[0]
    table = table[table["term"] == term]
    by_trials = table["donors"].duplicated().any()
    along = "trials" if by_trials else "donors"
    lines = table.groupby("donors") if by_trials else [(None, table)]
    with canvas(ax) as (figure, ax):
        ax.axhline(_USUAL_TARGET, color=GREY, linewidth=0.8, linestyle=":")
        for number, (donors, rows) in enumerate(lines):
            rows = rows.sort_values(along)
            marker = MARKERS[number % len(MARKERS)]
            ax.errorbar(
                rows[along], rows["power"], 1.96 * rows["power_se"], marker=marker, capsize=2, label=donors
            )
        if by_trials:
            ax.set_xscale("log")
            handles, labels = ax.get_legend_handles_labels()
            ax.legend(handles[::-1], labels[::-1], title="Donors", loc="upper left", bbox_to_anchor=(1, 1))
        ticks = sorted(set(table[along]))
        ax.set_xticks(ticks, [f"{tick:,.0f}" for tick in ticks])
        ax.minorticks_off()
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        label = "Trials in a row (cells, say)" if by_trials else "Donors in all"
        ax.set(xlabel=label, ylabel=f"Power to detect {literal(term)}", ylim=(0, 1.03))
    return figure
