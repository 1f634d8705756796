"""Runs independent tasks in this process, in helpers on the other cores, or on a user's executor.

Each task carries its own seed, so where it runs changes nothing.
"""

import multiprocessing
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future, wait
from contextlib import suppress
from itertools import islice
from threading import Thread
from time import monotonic
from typing import Any, TypeVar

from loky import ProcessPoolExecutor

from scmdyn._errors import InferenceWarning, InputError
from scmdyn._threads import thread_count

Task = TypeVar("Task")
Result = TypeVar("Result")

_WORTH_A_PROCESS = 8.0  # seconds of work left. A process takes about half that to start.
_AHEAD = 512  # tasks that an executor holds at once
_ONE_THREAD = {"NUMBA_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def checked_executor(executor: Any) -> Any:
    """A Dask client becomes its `concurrent.futures` view."""
    if hasattr(executor, "get_executor"):
        return executor.get_executor(pure=False)
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise InputError(
            f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}."
        )
    return executor


def mapped(
    function: Callable[[Task], Result], tasks: Sequence[Task], executor: Any = None
) -> Iterator[Result]:
    """`map`, in order. Work that has not started is dropped when the caller stops reading."""
    if executor is not None:
        yield from _submitted(function, tasks, executor)
        return
    start, alone = monotonic(), thread_count() == 1 or multiprocessing.current_process().daemon
    for done, task in enumerate(tasks, 1):
        yield function(task)
        left = len(tasks) - done
        if not alone and left > 2 and (monotonic() - start) * left / done > _WORTH_A_PROCESS:
            yield from _shared(function, tasks[done:])
            return


def _submitted(
    function: Callable[[Task], Result], tasks: Sequence[Task], executor: Any
) -> Iterator[Result]:
    waiting, running, done = iter(tasks), deque[Future](), 0
    try:
        while done < len(tasks):
            for task in islice(waiting, _AHEAD - len(running)):
                running.append(executor.submit(function, task))
            yield running.popleft().result()
            done += 1
    except _losses():
        message = "The executor lost a worker or a task, so the rest is computed in this process."
        warnings.warn(message, InferenceWarning, stacklevel=2)
    finally:
        for future in running:
            future.cancel()
    yield from map(function, tasks[done:])


def _losses() -> tuple[type[BaseException], ...]:
    """What an executor raises for work that it lost. Dask is loaded if the executor is its own."""
    dask = sys.modules.get("distributed")
    return BrokenExecutor, CancelledError, *([dask.KilledWorker] if dask else [])


def _shared(function: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
    """This process works on while the others start. Threads would wait for each other's GIL."""
    jobs = deque((task, Future[Result]()) for task in tasks)
    results, count = deque(result for _, result in jobs), min(thread_count(), len(tasks)) - 1
    pool = ProcessPoolExecutor(count, env=_ONE_THREAD)

    def feed() -> None:
        with suppress(Exception):  # a task that fails there is run here, where its error shows
            pool.submit(callable, function).result()  # imports what the function needs
            while True:
                task, result = job = jobs.popleft()
                try:
                    result.set_result(pool.submit(function, task).result())
                finally:
                    if not result.done():
                        jobs.appendleft(job)

    try:
        for _ in range(count):
            Thread(target=feed, daemon=True).start()
        while results:
            if results[0].done():
                yield results.popleft().result()
                continue
            try:
                task, result = jobs.popleft()
            except IndexError:
                wait([results[0]], timeout=0.1)
            else:
                result.set_result(function(task))
    finally:
        jobs.clear()
        pool.shutdown(kill_workers=True)
