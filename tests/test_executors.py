"""Work on other threads, processes and a Dask cluster gives the draws of a serial run."""

import os
import signal
import time
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from threading import Thread

import pytest
import xarray as xr
from scenes import relay, three_balls

import scmdyn as sd
from scmdyn import _workers

SCM = three_balls()
RUNS = relay(SCM, episodes=8)


def posterior(executor):
    return SCM.abduct(RUNS, draws=200, seed=0, executor=executor).posterior


@pytest.fixture(scope="module")
def serial():
    return posterior(None)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "protocol": "tcp://", "processes": True}
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local, **quiet) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_threads(serial):
    with ThreadPoolExecutor(3) as executor:
        xr.testing.assert_identical(posterior(executor), serial)


def test_a_dask_worker_dies_in_the_middle_of_the_job(serial, client):
    workers, killed = client.run(os.getpid), []

    def kill():
        while not (busy := [name for name, tasks in client.processing().items() if tasks]):
            time.sleep(0.05)
        os.kill(workers[busy[0]], signal.SIGKILL)
        killed.append(busy[0])

    Thread(target=kill, daemon=True).start()
    xr.testing.assert_identical(posterior(client), serial)
    assert killed


def test_calibrate_and_amortize_on_dask(client):
    run = RUNS.isel(episode=0)
    ranks, rough = zip(
        *(
            (
                SCM.calibrate(run, scenes=3, draws=50, seed=0, executor=executor).ranks,
                three_balls()
                .amortize(run, simulations=300, seed=0, executor=executor)
                .abduct(run, refine=False, seed=0)
                .posterior,
            )
            for executor in (None, client)
        ),
        strict=True,
    )
    xr.testing.assert_identical(*ranks)
    xr.testing.assert_identical(*rough)


def killed_worker():
    """What Dask raises once it has tried a task on several workers, and each has died."""
    return pytest.importorskip("distributed").KilledWorker("task", None, 3)


@pytest.mark.parametrize("loss", [BrokenProcessPool, killed_worker, CancelledError])
def test_a_broken_executor_loses_nothing(serial, loss):
    class Broken:
        def submit(self, function, task):
            future = Future()
            future.set_exception(loss())
            return future

    with pytest.warns(sd.InferenceWarning, match="worker"):
        xr.testing.assert_identical(posterior(Broken()), serial)


def test_long_work_is_shared_with_other_processes(monkeypatch, tmp_path):
    main, mark = os.getpid(), tmp_path / "helped"

    def task(number):
        if os.getpid() != main:
            mark.touch()
        deadline = time.monotonic() + 120
        while number and not mark.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        return number

    monkeypatch.setattr(_workers, "thread_count", lambda: 2)
    monkeypatch.setattr(_workers, "_WORTH_A_PROCESS", 0.0)
    assert list(_workers.mapped(task, range(6))) == list(range(6))
    assert mark.exists()


def test_a_bad_executor():
    with pytest.raises(sd.InputError, match="Dask client"):
        posterior(4)
