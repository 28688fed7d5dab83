"""Checks of the numeric arguments that many verbs share."""

from numbers import Integral

import numpy as np

from outof.errors import OutofError

_LARGEST_COUNT = 10**7  # of draws or repetitions; more is a slip that would exhaust time or memory


def check_level(level: object) -> None:
    if not (isinstance(level, int | float) and 0 < level < 1):
        raise OutofError(f"level={level!r} is not between 0 and 1. Write 0.95 for a 95% interval.")


def check_count(argument: str, value: object, least: int = 1, most: int = _LARGEST_COUNT) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise OutofError(
            f"{argument}={value!r} is not possible. Give a whole number from {least} to {most:,}."
        )


def check_seed(seed: object) -> None:
    if seed is not None:
        check_count("seed", seed, 0, 2**128)


def generator(seed: int | None) -> np.random.Generator:
    """A random generator from a user's seed, which is checked."""
    check_seed(seed)
    return np.random.default_rng(seed)
