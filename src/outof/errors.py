"""The one exception, the one warning, and the wording that refusals share."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class OutofError(ValueError):
    """A refusal. Its message names the place and the remedy."""


class OutofWarning(UserWarning):
    """Something that a result's reader should know, such as a flag of a fit."""


def listed(items: Iterable[object], most: int = 8) -> str:
    """The items joined by commas, with a count in place of those past `most`."""
    words = [str(item) for item in items]
    shown = ", ".join(words[:most])
    return shown if len(words) <= most else f"{shown} and {len(words) - most} more"


def suggestion(name: str, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    by_case = {str(item).casefold(): str(item) for item in known}
    if nearest := get_close_matches(name.casefold(), by_case, n=1):
        return f"Did you mean {by_case[nearest[0]]!r}?"
    return f"Choose from: {listed(by_case.values(), 12)}."


def check_choice(argument: str, value: object, allowed: Collection[object]) -> None:
    """Refuse a value that is not among those allowed."""
    if value not in list(allowed):
        raise OutofError(f"{argument}={value!r} is not known. Choose from: {listed(map(repr, allowed), 20)}.")
