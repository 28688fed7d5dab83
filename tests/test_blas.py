from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from outof.blas import one_blas_thread


def threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_the_limit_is_lifted_in_whatever_order_its_callers_leave():
    with one_blas_thread():  # loads every BLAS
        pass
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        before, first, second = threads(), one_blas_thread(), one_blas_thread()
        first.__enter__()
        pool.submit(second.__enter__).result()
        assert threads() == {1}
        first.__exit__(None, None, None)
        pool.submit(second.__exit__, None, None, None).result()
        assert threads() == before
        with pytest.raises(ZeroDivisionError), one_blas_thread():
            _ = 1 / 0
        assert threads() == before
