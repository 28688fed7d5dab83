"""The sizes past which a design is refused, before it is allocated."""

from collections.abc import Callable

from outof.errors import OutofError

MAX_COLUMNS = 2_000
MAX_BYTES = 4 * 10**9  # of one matrix
MAX_CORRELATED_EFFECTS = 50  # in an unstructured random term, which has a parameter for each pair
MAX_EFFECTS = 500  # in a diag or cs term


def check_size(rows: int, columns: int, cause: Callable[[], str]) -> None:
    if columns > MAX_COLUMNS:
        raise OutofError(f"The model needs {columns:,} columns, and the limit is {MAX_COLUMNS:,}. {cause()}")
    if (size := 8 * rows * columns) > MAX_BYTES:
        raise OutofError(
            f"A matrix of {rows:,} rows and {columns:,} columns needs {size / 1e9:.1f} GB, and the limit is "
            f"{MAX_BYTES / 1e9:.0f} GB. {cause()}"
        )
