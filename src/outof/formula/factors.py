"""Labelled variables: their levels, and the contrasts that turn levels into columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.data.cells import Numeral, iso_dates
from outof.data.frames import label_of as label_of
from outof.errors import OutofError, listed, suggestion
from outof.formula.bases import Polynomials

CONTRASTS = ("treatment", "sum", "helmert", "poly", "SAS")
_MAX_POLYNOMIAL_LEVELS = 20  # beyond this the recurrence loses its orthogonality


@dataclass(frozen=True)
class Contrast:
    kind: str = "treatment"
    base: float | str | None = None  # the reference level, by its label or its position; else the first

    def coding(self, name: str, labels: Sequence[str]) -> tuple[FloatArray, list[str]]:
        """The (levels, levels - 1) matrix, and what each of its columns is called."""
        size = len(labels)
        if self.kind in ("treatment", "SAS"):
            base = 0 if self.base is None else level_position(name, labels, self.base)
            base = size - 1 if self.kind == "SAS" else base
            kept = [position for position in range(size) if position != base]
            return np.eye(size)[:, kept], [labels[position] for position in kept]
        if self.kind == "poly" and size > _MAX_POLYNOMIAL_LEVELS:
            raise OutofError(
                f"{name} has {size} levels, and polynomial contrasts allow {_MAX_POLYNOMIAL_LEVELS}. "
                "Use poly() or ns() on a numeric column."
            )
        names = [str(number) for number in range(1, size)]
        if self.kind == "sum":
            return np.vstack([np.eye(size - 1), -np.ones(size - 1)]), names
        if self.kind == "helmert":  # each level against those before it
            return np.eye(size, size - 1, -1) * np.arange(1, size) - np.triu(np.ones((size, size - 1))), names
        scores = np.linspace(-1, 1, size)
        names = [".L", ".Q", ".C", *(f"^{name}" for name in names[3:])][: size - 1]
        return Polynomials.learn(scores, np.ones(size), size - 1)(scores), names


TREATMENT = Contrast()


def level_position(name: str, labels: Sequence[str], level: float | str) -> int:
    """Where a level stands, given its label or, as in R, its position from 1."""
    label = label_of(level)
    is_position = not isinstance(level, str) and level in range(1, len(labels) + 1)
    if is_position and label in labels and labels[int(level) - 1] != label:
        raise OutofError(
            f"For {name}, {label} could be that level, or level number {label}, which is "
            f'{labels[int(level) - 1]}. Put the level in quotes, as in "{label}".'
        )
    if is_position:
        return int(level) - 1
    if label in labels:
        return labels.index(label)
    if isinstance(level, str):
        raise OutofError(f"{name} has no level {level!r}. {suggestion(level, labels)}")
    raise OutofError(f"{name} has no level number {label}. Put one of these in quotes: {listed(labels)}.")


@dataclass(frozen=True)
class Factor:
    """Each row's position among some levels, or -1 where it is missing."""

    codes: IntArray
    levels: list[Any]
    # Only "text" is in doubt: it may be numbers with a slip in them.
    source: Literal["text", "date", "logical", "categorical", "formula"]
    contrast: Contrast = TREATMENT
    ordered: bool = False  # whether the table declared the levels' order

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: BoolArray | IntArray) -> "Factor":
        return replace(self, codes=self.codes[rows])

    @cached_property
    def labels(self) -> list[str]:
        """The levels as text."""
        return self.levels if self.source == "text" else [label_of(level) for level in self.levels]

    def label(self, row: int | np.integer[Any]) -> str:
        """The label of one row's level."""
        return label_of(self.levels[self.codes[row]])

    def without_unused(self) -> "Factor":
        """The same rows, with only the levels that occur."""
        used = np.bincount(self.codes, minlength=len(self.levels)) > 0
        if used.all():
            return self
        levels = [self.levels[position] for position in np.flatnonzero(used)]
        return replace(self, codes=(np.cumsum(used) - 1)[self.codes], levels=levels)

    def positions_in(self, labels: Sequence[str]) -> IntArray:
        """Each row's position among other labels, or -1."""
        positions = {label: position for position, label in enumerate(labels)}
        found = [positions.get(label, -1) for label in self.labels]
        if len(labels) and self.labels and Numeral in (type(labels[0]), type(self.labels[0])):
            found = _matched_by_number(self.labels, labels, found)
        return np.array([*found, -1])[self.codes]


def _matched_by_number(labels: Sequence[str], known: Sequence[str], found: list[int]) -> list[int]:
    """Where one side has a file's spellings and the other has numbers, 0.50 is the level 0.5.

    It is not if 0.5 itself stands beside it, for then the two may be ids.
    """
    if isinstance(known[0], Numeral):
        if isinstance(labels[0], Numeral):
            return found
        by_number = {label_of(float(label)): position for position, label in enumerate(known)}
        return [by_number.get(label, -1) if at < 0 else at for label, at in zip(labels, found, strict=True)]
    taken = set(found)
    free = {label: position for position, label in enumerate(known) if position not in taken}
    numbers = (label_of(float(label)) for label in labels)
    return [free.get(number, -1) if at < 0 else at for number, at in zip(numbers, found, strict=True)]


def as_factor(values: NDArray[Any] | Factor) -> Factor:
    """Numbers or logicals, none missing, as sorted levels."""
    if isinstance(values, Factor):
        return values
    if values.dtype == bool:
        return Factor(values.astype(np.intp), [False, True], "logical")
    codes, distinct = pd.factorize(values, sort=True)
    factor = Factor(codes, distinct.tolist(), "formula")
    if values.dtype.kind == "f" and len(set(factor.labels)) < len(distinct):  # 0.1 + 0.2 and 0.3
        merged, _ = pd.factorize(np.array(factor.labels, dtype=object))
        return Factor(merged[codes], distinct[np.unique(merged, return_index=True)[1]].tolist(), "formula")
    return factor


def from_objects(codes: IntArray, distinct: list[Any]) -> Factor:
    """Factorised text or dates, with only the distinct values sorted. Blank text is missing."""
    source: Literal["text", "date"] = "date"
    if distinct and all(isinstance(value, date) for value in distinct):
        keys, levels = distinct, sorted(distinct, key=str)
    else:
        keys = [(value if type(value) is str else label_of(value)).strip() for value in distinct]
        levels = sorted(filter(None, dict.fromkeys(keys)))
        if (dates := iso_dates(levels)) is None:
            source = "text"
        else:  # they stay text, which as a term is a factor
            levels = [levels[position] for position in dates.argsort()]
    positions = {level: position for position, level in enumerate(levels)}
    return Factor(np.array([*(positions.get(key, -1) for key in keys), -1])[codes], levels, source)
