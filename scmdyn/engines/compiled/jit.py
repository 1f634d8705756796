"""How kernels are compiled and cached."""

from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.registry import CPUDispatcher
from numba.extending import typeof_impl

from scmdyn._compiling import Function, cached
from scmdyn.engines.compiled.linking import ForLinking
from scmdyn.engines.compiled.pruning import Pruning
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
    "nopython": True,
}


class _Kernel(CPUDispatcher):
    is_optional = False

    def __init__(self, function: Callable[..., Any], forceinline: bool) -> None:
        options = {**_INNER, "forceinline": forceinline}
        super().__init__(function, {}, options, pipeline_class=ForLinking)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """numba would compile it again for each constant that it is given."""
        return super().get_call_template([numba.types.unliteral(each) for each in args], kws)


def kernel(function: Function) -> Function:
    """Compile a function that only other kernels call. Unless told, it would inherit `inline`."""
    return cast(Function, _Kernel(function, forceinline=False))


def inline(function: Function) -> Function:
    """A kernel that is small or hot enough to be merged into its callers."""
    return cast(Function, _Kernel(function, forceinline=True))


@typeof_impl.register(Law)
def _type_of_law(law: Law, context: Any) -> Any:
    """Where a kernel names a law of `scmdyn.physics`, it gets that law as an inline kernel."""
    return numba.typeof(_inlined(law))


@cache
def _inlined(law: Law) -> Callable[..., Any]:
    return inline(law.on_floats)


def optional(compiled: Function) -> Function:
    """Leave a kernel out of the engine for plain scenes, which then compiles much sooner.

    Its callers take a `World`, and must not reach it in such a scene. See `records.is_plain`.
    """
    cast(_Kernel, compiled).is_optional = True
    return compiled


def entry(function: Function) -> Function:
    """Compile, and cache on disk, a function that Python calls. It releases the GIL."""
    return cached(**_OPTIONS, nogil=True)(function)


def engine_entry(*folders: Path) -> Callable[[Function], Function]:
    """An `entry` that never allocates. A change here or in `folders` has it compiled again."""
    options = {**_OPTIONS, "_nrt": False, "nogil": True, "pipeline_class": Pruning}
    return cached(stamp_of(*folders), slow=True, **options)


@cache
def stamp_of(*folders: Path) -> str:
    """A digest of the laws, of the kernels here, and of those in `folders`."""
    here = Path(__file__).parent
    files = [here.parent / "interface.py", here.parent / "tracing" / "native.py"]
    folders = here, here.parents[1] / "physics", *folders
    files += [path for folder in folders for path in sorted(folder.glob("*.py"))]
    return sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
