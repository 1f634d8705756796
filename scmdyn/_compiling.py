"""numba's compiler, with its result kept on disk for later processes."""

import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def cached(**options: Any) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(**options, cache=True)(function))
        except RuntimeError:  # numba found no folder that it may write to
            warnings.warn(
                "scmdyn has no folder to keep compiled code in, so each process compiles it again. "
                "Set NUMBA_CACHE_DIR to a folder that you can write to.",
                stacklevel=1,
            )
            return cast(Function, numba.njit(**options)(function))

    return decorate
