"""How kernels are compiled and cached."""

from hashlib import sha256
from pathlib import Path
from typing import Any, cast

import numba

from scmdyn._compiling import Function, cached

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
}
# Inner kernels never allocate. Without reference counting, passing arrays to them costs nothing.
_INNER = {**_OPTIONS, "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that only other kernels call. Unless told, it would inherit `inline`."""
    return cast(Function, numba.njit(**_INNER, forceinline=False)(function))


def inline(function: Function) -> Function:
    """A kernel that is small or hot enough to be merged into its callers."""
    return cast(Function, numba.njit(**_INNER, forceinline=True)(function))


def entry(function: Function) -> Function:
    """Compile, and cache on disk, a function that Python calls. It releases the GIL."""
    return cached(**_OPTIONS, nogil=True)(function)


def source_stamp() -> str:
    """A digest of the kernels' source.

    numba checks only an entry's own file before it reuses a cache, but keys the cache on the
    entry's closure. An entry that closes over this stamp is recompiled when any kernel changes.
    """
    folder = Path(__file__).parent
    graph = folder.parents[1] / "graph"
    constants = [folder.parent / "interface.py", graph / "neural.py", graph / "sinking.py"]
    files = [*sorted(folder.glob("*.py")), *constants]
    return sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
