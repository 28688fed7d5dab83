"""Small tables of counts to try things on: six published ones, and five that are simulated."""

from pathlib import Path

import pandas as pd

from outof.data import read_table
from outof.errors import OutofError, suggestion

_DESCRIPTIONS = {
    "cbpp": "New cases of pleuropneumonia (y of n cattle) by herd and period. Lesnoff et al. 2004.",
    "menarche": "Warsaw girls past menarche (y of n) by age. Milicer and Szczotka 1966.",
    "orob2": "Orobanche seeds germinated (y of n) by seed and root extract. Crowder 1978.",
    "rats": "Pups surviving in a litter (y of n), treated or control. Weil 1970; Williams 1975.",
    "saxony": "Boys in families of 12 (y of n), with the number of families (freq). "
    "Geissler, in Sokal and Rohlf 1969.",
    "snails": "Deaths among 20 snails (y of n) by species, exposure, humidity and temperature; "
    "underdispersed. Zoology Department, University of Adelaide, through R's MASS.",
    "cell_counts": "Simulated: blood cells of ten types in six controls and six patients. In disease "
    "monocytes rise 3.5-fold, NK cells fall to 0.4 and neutrophils appear; one patient has a burst of "
    "plasma cells.",
    "coral_like": "Simulated: coral eggs fertilised (y of n), in the design of Puisay et al. 2024.",
    "donors": "Simulated: y of n for a few donors in two groups.",
    "three_groups": "Simulated: y of n in three groups that differ in dispersion. After Bogomolovas 2026.",
    "tutorial": "Simulated: beta-binomial counts (y of Ntrials) with one covariate, z.",
}


def names() -> list[str]:
    """List the bundled tables.

    Returns
    -------
    list of str
        The names that `load`, `path` and `describe` take.

    Examples
    --------
    >>> import outof
    >>> outof.datasets.names()[:3]
    ['cbpp', 'menarche', 'orob2']
    """
    return list(_DESCRIPTIONS)


def path(name: str) -> Path:
    """Find a bundled table's file, to try the command line on.

    Parameters
    ----------
    name : str
        One of `names()`, with or without ".csv", or "coral_like.xlsx".

    Returns
    -------
    pathlib.Path
        The file, inside the installed package.

    Examples
    --------
    >>> import outof
    >>> outof.datasets.path("cbpp").name
    'cbpp.csv'
    """
    files = {known: f"{known}.csv" for known in _DESCRIPTIONS}
    files |= {file: file for file in (*files.values(), "coral_like.xlsx")}
    if name not in list(files):
        raise OutofError(f"There is no bundled table {name!r}. {suggestion(str(name), _DESCRIPTIONS)}")
    return Path(__file__).with_name(files[name])


def describe(name: str) -> str:
    """Say what a bundled table holds, and whose it is.

    Parameters
    ----------
    name : str
        One of `names()`.

    Returns
    -------
    str
        What y and n count, and the source. That of a made-up table starts with "Simulated".

    Examples
    --------
    >>> import outof
    >>> outof.datasets.describe("menarche")
    'Warsaw girls past menarche (y of n) by age. Milicer and Szczotka 1966.'
    """
    return _DESCRIPTIONS[path(name).stem]


def load(name: str) -> pd.DataFrame:
    """Read a bundled table.

    Parameters
    ----------
    name : str
        One of `names()`.

    Returns
    -------
    pandas.DataFrame
        The table as `outof.read_table` gives it, indexed by the rows' numbers in the file. In most, the
        column `y` holds the successes and `n` the trials; `describe` tells the rest.

    Examples
    --------
    >>> import outof
    >>> cbpp = outof.datasets.load("cbpp")
    >>> len(cbpp), int(cbpp["y"].sum())
    (56, 99)
    """
    return read_table(path(name))
