"""Threads for work that releases the GIL."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import loky
import numba

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    """The cores that this process may use, unless NUMBA_NUM_THREADS says otherwise."""
    if "NUMBA_NUM_THREADS" in os.environ:
        return int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    return loky.cpu_count()  # unlike numba's count, it heeds a container's quota


def in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map`, in order. On Ctrl-C, work that has not started is dropped."""
    if len(items) == 1 or thread_count() == 1:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(thread_count())
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
