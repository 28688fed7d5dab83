"""Dask arrays give the local numbers, on any scheduler and with any chunks."""

import threading

import dask
import dask.array as da
import pandas as pd
import pytest
import zarr
from distributed import Client, LocalCluster
from many.studies import outcomes, two_groups

import outof
from outof.many.method import sharing

Y, N = outcomes(1, count=400, effect=0.3)
SAMPLES = two_groups(4)


def table(y, n):
    return outof.fit_many(y, n, "~ x", SAMPLES).table


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected, rtol=1e-9)


@pytest.fixture(autouse=True)
def small_survey(monkeypatch):
    monkeypatch.setattr(sharing, "MOST_LEARNT_FROM", 100)


@pytest.fixture
def local():
    return table(Y, N)


def test_zarr_is_read_in_pieces(tmp_path, local):
    stored = zarr.create_array(tmp_path / "y.zarr", data=Y, chunks=(4, 90))
    assert_same(table(da.from_zarr(stored), N), local)
    assert_same(table(stored, N), local)


def test_random_terms_give_the_same_numbers_in_any_chunks():
    arguments = "~ x + (1 | id)", SAMPLES.assign(id=list("stuv") * 2)
    found = outof.fit_many(da.from_array(Y[:, :120], (3, 50)), N[:, :120], *arguments).table
    assert_same(found, outof.fit_many(Y[:, :120], N[:, :120], *arguments).table)


def test_the_whole_array_is_never_gathered():
    widths = []

    def scheduler(graph, keys, **_):
        results = dask.get(graph, keys)
        widths.extend(part.shape[1] for part in dask.core.flatten(results) if getattr(part, "ndim", 0) == 2)
        return results

    with dask.config.set(scheduler=scheduler):
        found = table(da.from_array(Y, chunks=(8, 100)), 100)
    assert 0 < sum(widths) <= sharing.MOST_LEARNT_FROM
    assert_same(found, table(Y, 100))


def test_a_cluster_gives_the_local_numbers_and_survives_a_lost_worker(local):
    settings = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    settings["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster, Client(cluster) as client:
        for chunks in ((8, 200), (3, 70)):
            assert_same(table(da.from_array(Y, chunks), da.from_array(N, (8, 130))), local)

        lost = next(iter(client.nthreads()))
        reached, closed = threading.Event(), []

        def is_fitting(dask_scheduler):
            return any(str(task.key).startswith("_task") for task in dask_scheduler.workers[lost].processing)

        def close_one():
            """With no hand-over, so that what the worker holds must be computed again."""
            while not closed and not reached.wait(0.01):
                if client.run_on_scheduler(is_fitting):
                    cluster.sync(cluster.scheduler.remove_worker, lost, stimulus_id="test", close=True)
                    closed.append(not reached.is_set())

        closer = threading.Thread(target=close_one)
        closer.start()
        try:
            found = table(da.from_array(Y, (8, 10)), da.from_array(N, (8, 10)))
        finally:
            reached.set()
            closer.join()
        assert closed == [True]
        assert lost not in client.nthreads()
        assert_same(found, local)
