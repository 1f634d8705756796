"""Threads for work that releases the GIL."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numba

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    """All the cores, unless the environment variable NUMBA_NUM_THREADS says otherwise."""
    return int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map`, in order. On Ctrl-C, work that has not started is dropped."""
    if len(items) == 1 or thread_count() == 1:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(thread_count())
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
