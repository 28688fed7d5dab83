"""How kernels are compiled, and how they are spread over the cores."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from outof.compiled.disk_cache import OptionalCache

Function = TypeVar("Function", bound=Callable[..., Any])

CORES: int = numba.config.NUMBA_NUM_THREADS


def kernel(function: Function) -> Function:
    """Compile on first use and keep the result on disk. Division by zero gives inf, as in NumPy."""
    compiled: Any = _compile(function)
    compiled._cache = OptionalCache(compiled)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """A kernel that is merged into its callers, and may fuse a product with a sum."""
    return _compile(function, no_cfunc_wrapper=True, forceinline=True, fastmath={"contract"})


def inner(function: Function) -> Function:
    """A kernel that only other kernels call. With no entry from Python, it compiles sooner."""
    return _compile(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, fastmath={"contract"})


def vectorised(function: Function) -> Function:
    """A kernel for other kernels to call, which may fuse its products and reorder its sums."""
    return _compile(function, no_cfunc_wrapper=True, fastmath={"contract", "reassoc"})


def _compile(function: Function, **options: Any) -> Function:
    return cast(Function, numba.njit(nogil=True, error_model="numpy", **options)(function))


# numba's own parallel loops die after a fork or under two calling threads.
@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CORES, thread_name_prefix="outof")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_chunks(work: Callable[[int, int], object], size: int, grain: int) -> None:
    """Call `work(start, stop)` over 0..size, on as many cores as get `grain` items each."""
    if (pieces := min(CORES, size // grain)) < 2:
        work(0, size)
        return
    edges = [size * piece // pieces for piece in range(pieces + 1)]
    others = [_pool().submit(work, edges[piece], edges[piece + 1]) for piece in range(1, pieces)]
    work(0, edges[1])
    for piece, future in enumerate(others, 1):
        # Doing unstarted work here keeps nested calls from waiting on each other.
        if future.cancel():
            work(edges[piece], edges[piece + 1])
        else:
            future.result()


@contextmanager
def on_first_compilation(announce: Callable[[], None]) -> Iterator[None]:
    """Call `announce` once, if a kernel has to be compiled and not just loaded."""
    once = cache(announce)
    listener = type(
        "Announcer", (event.Listener,), {"on_start": lambda *_: once(), "on_end": lambda *_: None}
    )
    with event.install_listener("numba:compile", listener()):
        yield
