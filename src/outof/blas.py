"""Keep BLAS to one thread for a while. On small matrices its threads mostly wait for each other."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_LOCK = threading.Lock()  # the limit holds for the whole process, so only the caller that set it may lift it


@cache
def _libraries() -> Any:
    """Finding them takes milliseconds. SciPy has a BLAS of its own, which must be loaded first."""
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """It may be nested, used from several threads, and used as a decorator."""
    if not _LOCK.acquire(blocking=False):
        yield
        return
    try:
        with _libraries().limit(limits=1):
            yield
    finally:
        _LOCK.release()
