"""The table of a power simulation, as text."""

import pandas as pd

from outof.report.text.tables import printable, table_text

_SHARES = ("power", "false_positive", "coverage")


def power_text(table: pd.DataFrame) -> str:
    """Each rate with its Monte Carlo error beside it."""
    shown = table.drop(columns=[name for name in table if name.endswith("_se")] + ["infinite"])
    shown["trials"], shown["effect"] = table["trials"].round(1), table["effect"].round(4)
    for name in table.columns.intersection([*_SHARES, "bias"]):
        pattern = "{:6.1%} ({:.1%})" if name in _SHARES else "{:6.3f} ({:.3f})"
        pairs = zip(table[name], table[f"{name}_se"], strict=True)
        shown[name] = ["" if pd.isna(value) else pattern.format(value, error) for value, error in pairs]
    if table["term"].nunique() == 1 and shown["effect"].nunique() == 1:
        title = f"Power to detect {table['term'].iloc[0]} = {shown['effect'].iloc[0]:g}"
        return f"{printable(title)}\n{table_text(shown.drop(columns=['term', 'effect']))}"
    return table_text(shown)
