"""Reads a table from a file."""

from os import PathLike

import pandas as pd


def read_table(path: str | PathLike[str]) -> pd.DataFrame:
    table = pd.read_csv(path, keep_default_na=False, na_values=["", "NA"])
    table.index += 2
    return table
