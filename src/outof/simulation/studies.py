"""Larger and smaller versions of a study's design, made by repeating or leaving out its donors."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pandas as pd

from outof.arrays import IntArray
from outof.errors import OutofError, listed, suggestion
from outof.formula import parse_formula
from outof.formula.parsing.tree import columns_of
from outof.inference.fitted import Fitted
from outof.options import Options
from outof.simulation.stated import RESPONSE, without_response

_MOST_ROWS = 5_000_000  # bounds the memory of one simulated study


@dataclass(frozen=True)
class Template:
    """A design's rows, ready to be repeated donor by donor."""

    options: Options
    frame: pd.DataFrame
    trials: str | None  # their column
    donors: IntArray  # of each row, numbered so that alike donors are neighbours
    relabelled: tuple[str, ...]  # the groupings whose levels belong to one donor

    @classmethod
    def of(cls, truth: Fitted, unit: str | None, resized: bool) -> "Template":
        """`unit` names the grouping of the donors, and `resized` says whether their number will vary."""
        formulas = [component.formula for component in truth.design.recipe.components.values()]
        frame, trials = _repeated_rows(truth)
        options = replace(
            truth.options,
            formula=without_response(truth.options.formula),
            trials=trials if _takes_trials(truth) else None,
            weights=None,
        )
        fixed = {name for formula in formulas for name in formula.fixed.columns}
        groups = [spec.group for formula in formulas for spec in formula.random]
        if resized and not all(groups):
            raise OutofError("A series with no grouping has no donors to vary. Leave donors out.")
        groupings = [name for name in columns_of(*chain(*groups)) if name not in fixed]
        unit = _unit(frame, groupings, [columns_of(*group) for group in groups], unit, resized)
        donors = _donors(frame, unit, trials)
        within = tuple(name for name in groupings if _is_constant(pd.Series(donors), frame[name]))
        return cls(options, frame, trials, donors, within)

    @property
    def size(self) -> int:
        return int(self.donors.max() + 1)

    def study(self, donors: int | None, trials: int | None) -> pd.DataFrame:
        """Whole copies of the design, then donors spread evenly over it, which keeps the groups' shares."""
        frame = self.frame
        if donors is not None:
            _check_size(donors * len(frame) // self.size)
            copies, more = divmod(donors, self.size)
            extra = np.flatnonzero(np.isin(self.donors, (np.arange(more) + 0.5) * self.size // max(more, 1)))
            rows = np.append(np.tile(np.arange(len(frame)), copies), extra)
            copy = np.arange(len(rows)) // len(frame)
            labels = {
                name: pd.factorize(frame[name])[0][rows] + copy * len(frame) for name in self.relabelled
            }
            frame = frame.iloc[rows].reset_index(drop=True).assign(**labels)
        if trials is None:
            return frame
        if self.trials is None:
            raise OutofError("The model has no trials to vary. Leave trials out, or fit it with trials=.")
        return frame.assign(**{self.trials: trials})


def _repeated_rows(truth: Fitted) -> tuple[pd.DataFrame, str | None]:
    """The model's variables with each row repeated by its weight, and the column that holds the trials."""
    design, total = truth.design, truth.design.recipe.total
    names = (name for component in design.recipe.components.values() for name in component.formula.columns)
    frame = design.frame[list(dict.fromkeys(names))].assign(**{RESPONSE: 0})
    column = None
    if total is not None:
        column = total.name if total.kind == "name" else "(n)"
        frame[column] = design.counts.trials
    _check_size(truth.n_obs)
    rows = np.repeat(np.arange(len(frame)), design.counts.frequencies.astype(np.intp))
    return frame.iloc[rows].reset_index(drop=True), column


def _takes_trials(truth: Fitted) -> bool:
    """An unbounded family may have taken its trials from an offset, which it must not get twice."""
    response = parse_formula(truth.options.formula).response
    has_cbind = bool(response and response.calls("cbind"))
    return truth.likelihood.family.bounded or truth.options.trials is not None or has_cbind


def _check_size(rows: int) -> None:
    if rows > _MOST_ROWS:
        raise OutofError(
            f"A study of {rows:,} rows is more than the {_MOST_ROWS:,} allowed. Use fewer donors."
        )


def _is_constant(values: pd.Series, within: pd.Series | IntArray) -> bool:
    return bool(values.groupby(within, observed=True).nunique().max() <= 1)


def _unit(
    frame: pd.DataFrame, groupings: list[str], groups: list[tuple[str, ...]], unit: str | None, resized: bool
) -> str | None:
    """The column that names the donors: the grouping that all others lie within. None if each row is one."""
    if unit is not None:
        if unit not in groupings:
            remedy = (
                suggestion(str(unit), groupings) if groupings else f"Add (1 | {unit}), or leave unit out."
            )
            raise OutofError(f"unit={unit!r} is not a grouping of the random effects alone. {remedy}")
        return unit
    keys = [frame.groupby(list(group), observed=True).ngroup() for group in groups if group]
    for name in groupings:
        if all(_is_constant(frame[name], key) for key in keys):
            return name
    if resized and groups:
        remedy = f"Name one of {listed(groupings)} with unit=." if groupings else "Leave donors out."
        raise OutofError(f"It is not clear which grouping the donors are. {remedy}")
    return None


def _donors(frame: pd.DataFrame, unit: str | None, trials: str | None) -> IntArray:
    """Numbered in the order of what describes a whole donor, the variables with fewest values first."""
    codes = np.arange(len(frame)) if unit is None else pd.factorize(frame[unit])[0]
    traits = [name for name in frame if name != trials and (unit is None or _is_constant(frame[name], codes))]
    traits.sort(key=lambda name: frame[name].nunique())
    first = np.unique(codes, return_index=True)[1]
    order = np.lexsort([pd.factorize(frame[name], sort=True)[0][first] for name in traits[::-1]])
    return np.asarray(np.argsort(order)[codes])
