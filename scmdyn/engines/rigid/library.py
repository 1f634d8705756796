"""Lets compiled kernels call MuJoCo's pipeline one stage at a time.

The Python bindings cost more for each call than a stage does. Layouts are read from
`mujoco.introspect`, and checked against the bindings before any kernel follows a pointer.

An error in MuJoCo's C library ends the process, unless it comes within `mjb_apply`. So kernels
run inside that function, by way of a `Trap`.
"""

import ctypes
import sys
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import mujoco
import numpy as np
from llvmlite import ir
from mujoco import _functions
from mujoco.introspect import ast_nodes, structs
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from scmdyn.engines.rigid.limits import INSTALL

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
    "mjContact", ("dist", "pos", "frame", "friction", "dim", "geom", "exclude", "efc_address")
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
def _library() -> ctypes.CDLL:
    """The C library that the bindings have loaded, wherever it is installed."""
    # Windows finds a loaded library by its name. Other systems search what a binding links to.
    return ctypes.CDLL("mujoco.dll" if sys.platform == "win32" else _functions.__file__)


def _address(name: str) -> int:
    return int(ctypes.cast(_library()[name], ctypes.c_void_p).value or 0)


@cache
def stages() -> tuple[int, ...]:
    """The address of each of `STAGES`."""
    _check_layouts()
    return tuple(_address(f"mj_{name}") for name in STAGES)


def _function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)(_address(name))


class _BatchConfig(ctypes.Structure):
    _fields_ = (("nthread", ctypes.c_int), ("persistent", ctypes.c_bool))


class Trap:
    """A batch of one empty simulation on the caller's thread, which `trapped` runs a kernel in."""

    def __init__(self) -> None:
        pointer, empty = ctypes.c_void_p, mujoco.MjModel.from_xml_string("<mujoco/>")
        make = _function(
            "mjb_makeBatch", pointer, pointer, ctypes.c_int, *[pointer] * 2, ctypes.c_int
        )
        config = _BatchConfig(nthread=1, persistent=False)
        self.batch = make(empty._address, 1, ctypes.byref(config), None, 0)
        if not self.batch:
            raise MemoryError("MuJoCo could not allocate a batch.")
        self.apply = _address("mjb_apply")
        weakref.finalize(self, _function("mjb_deleteBatch", None, pointer), self.batch)

    def error(self) -> str:
        """MuJoCo's message if it ended the last kernel, and otherwise nothing."""
        message = _function("mjb_error", ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int)
        return message(self.batch, 0).decode(errors="replace")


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
            + INSTALL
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
def trapped(typing: Any, apply: Any, batch: Any, function: Any, arguments: Any) -> Any:
    """Call the kernel `function(*arguments)` within a `Trap`, given by its two addresses.

    An error in MuJoCo jumps out of the kernel, which must therefore own no memory.
    """
    inner = typing.resolve_function_type(function, tuple(arguments), {})

    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        pointer, integer = ir.IntType(8).as_pointer(), ir.IntType(32)
        packed = cgutils.alloca_once_value(builder, given[-1])
        # void callback(model, data, simulation, packed)
        kind = ir.FunctionType(ir.VoidType(), [pointer, pointer, integer, pointer])
        callback = ir.Function(builder.module, kind, builder.module.get_unique_name("callback"))
        callback.linkage = "internal"
        inside = ir.IRBuilder(callback.append_basic_block())
        unpacked = inside.load(inside.bitcast(callback.args[-1], packed.type))
        compiled = function.dispatcher.overloads[inner.args]
        context.add_linking_libs([compiled.library])
        context.call_internal_no_propagate(
            inside, compiled.fndesc, inner, cgutils.unpack_tuple(inside, unpacked)
        )
        inside.ret_void()
        # int mjb_apply(batch, ids, nid, callback, packed, save), where no ids stands for all
        passed = [builder.inttoptr(given[1], pointer), pointer(None), integer(0), callback]
        passed += [builder.bitcast(packed, pointer), integer(0)]
        kind = ir.FunctionType(integer, [each.type for each in passed])
        builder.call(builder.inttoptr(given[0], kind.as_pointer()), passed)
        return context.get_dummy_value()

    return types.void(types.intp, types.intp, function, arguments), generate


@_intrinsic
def numbers_at(_: Any, address: Any) -> Any:
    """An address as a pointer to doubles."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(types.intp), generate
