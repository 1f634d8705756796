"""numba's compiler, with its result kept on disk for later processes."""

import gc
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

Function = TypeVar("Function", bound=Callable[..., Any])


def cached(
    stamp: str = "", *, slow: bool = False, **options: Any
) -> Callable[[Function], Function]:
    """`numba.njit` with a cache.

    numba notices a change in the function's own file. `stamp` stands for whatever else the compiled
    code depends on. If it is `slow` to compile, the user is told why they wait.
    """

    def decorate(function: Function) -> Function:
        compiled: Any = numba.njit(**{"no_cfunc_wrapper": True, **options})(function)
        compiled.compile = _collector_paused()(compiled.compile)
        try:
            compiled._cache = _Cache(function, stamp, slow)
        except RuntimeError:  # numba found no folder that it may write to
            _warn("has no folder to keep compiled code in")
        return cast(Function, compiled)

    return decorate


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes millions of objects, and Python would search them for cycles many times."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()


def _warn(trouble: str) -> None:
    warnings.warn(
        f"scmdyn {trouble}, so each process compiles it again. "
        "Set NUMBA_CACHE_DIR to a folder that you can write to.",
        stacklevel=1,
    )


class _Cache(FunctionCache):
    """A cache whose failure to write costs only time."""

    def __init__(self, function: Callable[..., Any], stamp: str, slow: bool) -> None:
        super().__init__(function)
        self._slow = slow
        stamps = self._impl.locator.get_source_stamp(), stamp
        self._cache_file = _Files(self.cache_path, self._impl.filename_base, stamps)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        found = super().load_overload(sig, target_context)
        if found is None and self._slow:
            logging.getLogger("scmdyn").warning(
                "scmdyn is compiling an engine for this kind of scene, which takes up to a minute. "
                "The result is kept, so later runs will not wait."
            )
        return found

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError as error:
            _warn(f"could not keep its compiled code ({error.strerror})")


class _Files(IndexDataCacheFile):
    """Names each file by a digest of all that its code was compiled from.

    numba numbers its files and writes their index first. If the write of the code then fails, the
    index points at the code of an older source.
    """

    def save(self, key: Any, data: Any) -> None:
        self._save_data(self._name(key), data)

    def load(self, key: Any) -> Any:
        try:
            return self._load_data(self._name(key))
        except OSError:
            return None

    def _name(self, key: Any) -> str:
        digest = sha256(repr((self._version, self._source_stamp, key)).encode()).hexdigest()
        return self._index_name.replace(".nbi", f".{digest[:16]}.nbc")
