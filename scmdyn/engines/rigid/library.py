"""Lets compiled kernels call MuJoCo's pipeline one stage at a time.

The Python bindings cost more for each call than a stage does. Layouts are read from
`mujoco.introspect`, and checked against the bindings before any kernel follows a pointer.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from llvmlite import ir
from mujoco.introspect import ast_nodes, structs
from numba import types
from numba.extending import intrinsic

STAGES = (
    "setConst",
    "kinematics",
    "comPos",
    "tendon",
    "collision",
    "makeConstraint",
    "fwdConstraint",
)
_NUMBERS = {"mjtNum": "f8", "int": "i4", "float": "f4", "mjtBool": "u1", "mjtByte": "u1"}
_NUMBERS |= dict.fromkeys(("mjtSize", "size_t", "uintptr_t", "uint64_t"), "i8")

_intrinsic: Callable[[Any], Any] = intrinsic  # callers leave out its first argument


def _layout(declared: Any) -> np.dtype:
    if isinstance(declared, ast_nodes.PointerType):
        return np.dtype(np.intp)
    if isinstance(declared, ast_nodes.ArrayType):
        return np.dtype((_layout(declared.inner_type), declared.extents))
    if declared.name in _NUMBERS:
        return np.dtype(_NUMBERS[declared.name])
    fields: Any = structs.STRUCTS[declared.name].fields
    return np.dtype([(field.name, _layout(field.type)) for field in fields], align=True)


def _some_fields(struct: str, names: tuple[str, ...]) -> np.dtype:
    whole: Any = _layout(ast_nodes.ValueType(struct))
    formats, offsets = zip(*(whole.fields[name] for name in names), strict=True)
    return np.dtype(
        {"names": names, "formats": formats, "offsets": offsets, "itemsize": whole.itemsize}
    )


DATA = _some_fields("mjData", ("ncon", "nefc", "efc_aref", "efc_force"))
CONTACT = _some_fields(
    "mjContact", ("dist", "pos", "frame", "dim", "geom", "exclude", "efc_address")
)


def _view(address: int, dtype: np.dtype, count: int) -> np.ndarray:
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype)


def header(data: mujoco.MjData) -> np.ndarray:
    """The counts and pointers of `data`, as one live record."""
    return _view(data._address, DATA, 1)


def contacts(data: mujoco.MjData) -> np.ndarray:
    """The room for contacts, which MuJoCo keeps at the start of its arena."""
    arena = _view(data._address, _some_fields("mjData", ("arena",)), 1)["arena"][0]
    return _view(int(arena), CONTACT, data.narena // CONTACT.itemsize)


@cache
def stages() -> tuple[int, ...]:
    """The address of each of `STAGES`."""
    _check_layouts()
    folder = Path(mujoco.__file__).parent
    found = [*folder.glob("libmujoco.*"), *folder.glob("mujoco.dll")]
    library = ctypes.CDLL(str(found[0]))
    functions = (getattr(library, f"mj_{name}") for name in STAGES)
    return tuple(int(ctypes.cast(function, ctypes.c_void_p).value or 0) for function in functions)


def _check_layouts() -> None:
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><geom type="plane" size="0 0 1"/><body pos="0 0 0.9"><freejoint/>'
        '<geom type="box" size="1 1 1"/></body></worldbody></mujoco>'
    )
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    expected = data.ncon, data.nefc, data.efc_aref.ctypes.data, data.efc_force.ctypes.data
    if header(data)[0].tolist() != expected or not all(
        np.array_equal(contacts(data)[name][: data.ncon], getattr(data.contact, name))
        for name in CONTACT.names or ()
    ):
        raise ImportError(
            f"MuJoCo {mujoco.__version__} lays out its data in a way that scmdyn does not know. "
            'Run: pip install "scmdyn[rigid]"'
        )


@_intrinsic
def call(_: Any, function: Any, model: Any, data: Any) -> Any:
    """Call the stage at the address `function`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pointer = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [pointer, pointer]).as_pointer()
        stage, *addresses = arguments
        builder.call(
            builder.inttoptr(stage, kind), [builder.inttoptr(a, pointer) for a in addresses]
        )
        return context.get_dummy_value()

    return types.void(types.intp, types.intp, types.intp), generate


@_intrinsic
def numbers_at(_: Any, address: Any) -> Any:
    """An address as a pointer to doubles."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(types.intp), generate
