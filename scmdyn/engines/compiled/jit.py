"""How kernels are compiled and cached."""

from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, cast

import numba
from numba.extending import overload, typeof_impl

from scmdyn._compiling import Function, cached
from scmdyn.engines.compiled.linking import ForLinking
from scmdyn.physics.algebra import Law

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
}
# Inner kernels never allocate. Without reference counting, passing arrays to them costs nothing.
_INNER = {
    **_OPTIONS,
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": ForLinking,
}


def kernel(function: Function) -> Function:
    """Compile a function that only other kernels call. Unless told, it would inherit `inline`."""
    return cast(Function, numba.njit(**_INNER, forceinline=False)(function))


def inline(function: Function) -> Function:
    """A kernel that is small or hot enough to be merged into its callers."""
    return cast(Function, numba.njit(**_INNER, forceinline=True)(function))


@typeof_impl.register(Law)
def _type_of_law(law: Law, context: Any) -> Any:
    """Where a kernel names a law of `scmdyn.physics`, it gets that law as an inline kernel."""
    return numba.typeof(_inlined(law))


@cache
def _inlined(law: Law) -> Callable[..., Any]:
    return inline(law.on_floats)


def optional(compiled: Function) -> Function:
    """Leave a kernel out of the engine for plain scenes, which then compiles much sooner.

    The kernel takes a `World` first, and returns a number or nothing. See `records.is_plain`.
    """
    dispatcher: Any = compiled
    options: Any = {**_INNER, "forceinline": dispatcher.targetoptions["forceinline"]}

    @overload(dispatcher.py_func, jit_options=options, strict=False)
    def choose(world: Any, *others: Any) -> Callable[..., Any]:
        plain = dict(zip(world.fields, world.types, strict=True)).get("general") == numba.none
        return _left_out if plain else dispatcher.py_func

    return cast(Function, dispatcher.py_func)


def _left_out(*arguments: Any) -> bool:
    if arguments[0].general is None:
        raise AssertionError("A plain scene reached an optional kernel.")
    return False


def entry(function: Function) -> Function:
    """Compile, and cache on disk, a function that Python calls. It releases the GIL."""
    return cached(**_OPTIONS, nogil=True)(function)


def engine_entry(*folders: Path) -> Callable[[Function], Function]:
    """An `entry` that never allocates. A change here or in `folders` has it compiled again."""
    here = Path(__file__).parent
    files = [here.parent / "interface.py", here.parent / "tracing" / "native.py"]
    folders = here, here.parents[1] / "physics", *folders
    files += [path for folder in folders for path in sorted(folder.glob("*.py"))]
    stamp = sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
    return cached(stamp, slow=True, **_OPTIONS, _nrt=False, no_cfunc_wrapper=True, nogil=True)
