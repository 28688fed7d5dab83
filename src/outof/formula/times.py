"""The time points of a series, in their order and with their spacing."""

import calendar
import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from outof.arrays import FloatArray
from outof.errors import OutofError, listed
from outof.formula.factors import Factor
from outof.terms import Series

# A minus sign counts only where it cannot be a hyphen, and a point only where it cannot be part of a date.
_NUMBER = re.compile(r"((?:(?<!\w)-)?(?:(?<![\d.])\d+\.\d+(?![\d.])|\d+))")
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([ T].*)?)?")
# A year with its month and day, or with its week.
_DATE_AS_NUMBER = re.compile(r"((?:19|20)\d\d)((0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])|[0-4]\d|5[0-3])")
_CALENDAR_WORDS = "|".join([*calendar.month_abbr[1:], *calendar.day_abbr])
_CALENDAR_TEXT = re.compile(rf"\b({_CALENDAR_WORDS})", re.IGNORECASE)
_CLOCK_TIME = re.compile(r"\d:\d\d")
_LOCAL_MIDNIGHT = re.compile(r" 00:00:00[+-]\d\d:\d\d$")
_DIGITS = 9  # of the times' range; what differs only past them is rounding, as in 47.3 − 45.3
_SAME_PLACE = 1e-8  # of that range: a little more than such rounding


def without_noise(times: FloatArray, span: float) -> FloatArray:
    return times.round(max(_DIGITS - int(np.log10(span or 1)), 0))


def time_points(name: str, times: Factor, is_declared: bool) -> tuple[Factor, Series]:
    """The times with only their used levels, earliest first, and where those stand on the time axis.

    The levels of a factor that `is_declared`, by factor() or as ordered categories, are consecutive.
    """
    days = None
    if is_declared:
        positions = _declared_positions(name, times.labels)
    else:
        times = times.without_unused()
        days = _days(times.labels)
        positions = _measured_positions(name, times) if days is None else days
    used = np.unique(times.codes)
    used = used[np.argsort(positions[used], kind="stable")]
    if len(ties := np.flatnonzero(np.diff(positions[used]) == 0)):
        first, second = (times.labels[level] for level in used[ties[0] :][:2])
        raise OutofError(f"{name} has both {first!r} and {second!r}, which are one time. Spell them alike.")
    ranks = np.empty(len(times.levels), np.intp)
    ranks[used] = np.arange(len(used))
    ordered = replace(times, codes=ranks[times.codes], levels=[times.levels[at] for at in used])
    declared = dict(zip(times.labels, positions.tolist(), strict=True)) if is_declared else {}
    return ordered, Series(name, positions[used], "" if days is None else "days", declared)


def positions_on(series: Series, fitted: tuple[str, ...], times: Factor) -> FloatArray:
    """Where each of some rows stands on the axis of a series, whose time points have the labels `fitted`."""
    times = times.without_unused()
    known = series.declared | dict(zip(fitted, series.positions.tolist(), strict=True))
    if new := [label for label in times.labels if label not in known]:
        known |= zip(new, _new_positions(series, fitted, new).tolist(), strict=True)
    return np.asarray(np.array([known[label] for label in times.labels])[times.codes])


def _new_positions(series: Series, fitted: tuple[str, ...], new: list[str]) -> FloatArray:
    """By the measure that the fitted times follow, which for a factor needs evenly spaced levels."""
    labels, positions = [*fitted, *new], series.positions
    if (measures := _measures(labels)) is not None and np.isfinite(measures).all():
        _check_not_dates(series.variable, [f"{measure:.0f}" for measure in measures])
        if span := measures[len(fitted) - 1] - measures[0]:
            placed = positions[0] + (measures - measures[0]) * (np.ptp(positions) / span)
            if np.abs(placed[: len(fitted)] - positions).max() <= _SAME_PLACE * np.ptp(positions):
                return np.asarray(placed[len(fitted) :])
    remedy = (
        "Fit with it among the levels, as in factor(..., levels = c(...)), or use numbers or dates."
        if series.declared
        else f"Write it as the fitted times are written, such as {fitted[-1]!r}."
    )
    raise OutofError(
        f"The series has no place in time for {series.variable} = {listed(map(repr, new), 3)}. {remedy}"
    )


def _measures(labels: list[str]) -> FloatArray | None:
    """Of numbers, dates or numbered labels."""
    with suppress(ValueError):
        return np.array(labels, float)
    return _label_numbers(labels) if (days := _days(labels)) is None else days


def _declared_positions(name: str, labels: list[str]) -> FloatArray:
    """Levels that merely stand in the order of the alphabet were never put in order."""
    if labels == sorted(labels) and not all(map(_ISO_DATE.fullmatch, labels)):
        if (numbers := _label_numbers(labels)) is not None:
            return np.argsort(np.argsort(numbers)).astype(float)
        has_digits = any(character.isdigit() for label in labels for character in label)
        if len(labels) > 2 and (has_digits or all(map(_CALENDAR_TEXT.search, labels))):
            raise _unordered(name, labels)
    return np.arange(len(labels), dtype=float)


def _days(labels: list[str]) -> FloatArray | None:
    """Since the first, if the labels are dates. Days stay whole when the clocks change."""
    if not all(map(_ISO_DATE.fullmatch, labels)):
        return None
    if all(map(_LOCAL_MIDNIGHT.search, labels)):
        labels = [_LOCAL_MIDNIGHT.sub("", label) for label in labels]
    dates = pd.to_datetime(pd.Series(labels), format="ISO8601", errors="coerce", utc=True)
    return np.asarray((dates - dates.min()) / pd.Timedelta(days=1), float) if dates.notna().all() else None


def _measured_positions(name: str, times: Factor) -> FloatArray:
    labels = times.labels
    if all(isinstance(level, int | float) for level in times.levels):
        _check_not_dates(name, labels)
        return np.array(times.levels, float)
    if (numbers := _label_numbers(labels)) is None:
        raise _unordered(name, labels)
    _check_not_dates(name, [f"{number:.0f}" for number in numbers])
    return numbers


def _label_numbers(labels: list[str]) -> FloatArray | None:
    """The one number in which the labels differ, as in "day 7" and "day 14". None if there is none."""
    pieces = [_NUMBER.split(label) for label in labels]  # text and numbers, in turn
    if len(set(map(len, pieces))) > 1 or _CLOCK_TIME.search(labels[0]):  # a clock starts again
        return None
    differing = [at for at, column in enumerate(zip(*pieces, strict=True)) if len(set(column)) > 1]
    if len(differing) != 1 or differing[0] % 2 == 0:
        return None
    return np.array([float(label[differing[0]]) for label in pieces])


def _check_not_dates(name: str, labels: list[str]) -> None:
    """As numbers, 20240131 and 20240201 are 70 apart, and the weeks 202352 and 202401 are 49."""
    dates = [found for label in labels if (found := _DATE_AS_NUMBER.fullmatch(label))]
    if len(dates) == len(labels) and len({date[0][:-2] for date in dates}) > 1:
        raise OutofError(
            f"{name} looks like dates written as numbers ({listed(labels, 3)}), whose spacing is wrong at "
            "the end of a month or year. Write them as in 2024-01-31, or count from the first one."
        )


def _unordered(name: str, labels: list[str]) -> OutofError:
    return OutofError(
        f"The time {name} is text ({listed(labels, 4)}), so its order is not known. Make it numbers or "
        "dates written as in 2024-01-31 or 2024-01-31 14:30, or list its values in order: "
        "factor(..., levels = c(...))."
    )
