"""Compiles a program to machine code, through LLVM.

The code is `void f(double *inputs, double *weights, double *outputs)`. It keeps no state, so
threads can share it. It is made from operations and slot numbers alone, never from a user's text.
"""

from collections.abc import Iterator
from functools import cache, reduce
from math import inf
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from scmdyn._arrays import Array
from scmdyn.engines.tracing.tape import FIRST_INPUT, Instruction, Program

Value = Any  # of LLVM's
Index = int | Value

_NUMBER, _INDEX = ir.DoubleType(), ir.IntType(64)
_UNROLLED = (
    4  # rows or terms. More become a loop, so a wide layer compiles as fast as a narrow one.
)

_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "=="}
_INTRINSICS = {"abs": "fabs"} | {name: name for name in "sqrt floor ceil trunc rint".split()}
_REDUCTIONS = {  # how each folds its terms, and from what
    "sum": ("add", 0.0),
    "prod": ("mul", 1.0),
    "amax": ("maximum", -inf),
    "amin": ("minimum", inf),
}


@cache
def machine_code(program: Program) -> int:
    """The address of the code, which numba's engine holds until the process ends."""
    name = f"traced_{program.digest}"
    with global_compiler_lock:
        library = cpu_target.target_context.codegen().create_library(name)
        module = library.create_ir_module(name)
        _Writer(module, name, program.slots).write(program)
        library.add_ir_module(module)
        return library.get_pointer_to_function(name)


class _Writer:
    def __init__(self, module: ir.Module, name: str, slots: int) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_NUMBER.as_pointer()] * 3)
        function = ir.Function(module, kind, name)
        for argument in function.args:
            argument.add_attribute("noalias")
        self._inputs, self._weights, self._outputs = function.args
        self._module = module
        self._builder = builder = ir.IRBuilder(function.append_basic_block())
        self._slots = builder.gep(builder.alloca(ir.ArrayType(_NUMBER, slots)), [_INDEX(0)] * 2)
        self._total = builder.alloca(_NUMBER)

    def write(self, program: Program) -> None:
        builder = self._builder
        builder.store(_NUMBER(0.0), self._slots)
        for i in range(program.inputs):
            given = builder.load(self._at(self._inputs, i))
            builder.store(given, self._at(self._slots, FIRST_INPUT + i))
        for instruction in program.instructions:
            for row in self._range(instruction.operands.shape[1]):
                place = self._at(self._at(self._slots, instruction.first), row)
                builder.store(self._result(instruction, row), place)
        for i, slot in enumerate(program.outputs.tolist()):
            builder.store(builder.load(self._place(slot)), self._at(self._outputs, i))
        builder.ret_void()

    def _range(self, count: int) -> Iterator[Index]:
        """Each index in turn, or once the counter of a loop."""
        if count <= _UNROLLED:
            yield from range(count)
        else:
            with cgutils.for_range(self._builder, _INDEX(count)) as loop:
                yield loop.index

    def _result(self, instruction: Instruction, row: Index) -> Value:
        builder, (operation, operands, _) = self._builder, instruction
        if operation not in _REDUCTIONS:
            return self._computed(operation, *(self._read(each, row, 0) for each in operands))
        fold, start = _REDUCTIONS[operation]
        builder.store(_NUMBER(start), self._total)
        for term in self._range(operands.shape[2]):
            product = reduce(builder.fmul, [self._read(each, row, term) for each in operands])
            total = builder.load(self._total)
            if fold == "add":  # reordering the sum lets the loop vectorise
                total = builder.fadd(total, product, flags=("reassoc", "nsz"))
            else:
                total = self._computed(fold, total, product)
            builder.store(total, self._total)
        return builder.load(self._total)

    def _computed(self, operation: str, *values: Value) -> Value:
        """NaN passes through each as it does in torch."""
        builder = self._builder
        if operation in _ARITHMETIC:
            return getattr(builder, _ARITHMETIC[operation])(*values)
        if operation in _COMPARISONS:
            return builder.uitofp(builder.fcmp_ordered(_COMPARISONS[operation], *values), _NUMBER)
        if operation == "ne":
            return builder.uitofp(builder.fcmp_unordered("!=", *values), _NUMBER)
        if operation == "where":
            condition, *choices = values
            return builder.select(builder.fcmp_unordered("!=", condition, _NUMBER(0.0)), *choices)
        if operation in ("maximum", "minimum"):
            a, b = values
            wins = builder.fcmp_ordered(">" if operation == "maximum" else "<", a, b)
            return builder.select(builder.or_(wins, builder.fcmp_unordered("uno", a, a)), a, b)
        # The rest have their names in C's mathematical library.
        name = f"llvm.{_INTRINSICS[operation]}.f64" if operation in _INTRINSICS else operation
        kind = ir.FunctionType(_NUMBER, [_NUMBER] * len(values))
        return builder.call(cgutils.get_or_insert_function(self._module, kind, name), values)

    def _read(self, slots: Array, row: Index, term: Index) -> Value:
        """The number in `slots[row, term]`."""
        if isinstance(row, int):
            slots, row = slots[row : row + 1], _INDEX(0)
        if isinstance(term, int):
            slots, term = slots[:, term : term + 1], _INDEX(0)
        builder, corner = self._builder, int(slots[0, 0])
        rows, terms = np.indices(slots.shape)
        down = int(slots[min(1, len(slots) - 1), 0]) - corner
        across = int(slots[0, min(1, slots.shape[1] - 1)]) - corner
        evenly_spaced = np.array_equal(slots, corner + down * rows + across * terms)
        if evenly_spaced and ((slots < 0) == (corner < 0)).all():
            way = -1 if corner < 0 else 1  # weights count backwards
            offset = self._offset(row, way * down, term, way * across)
            return builder.load(self._at(self._place(corner), offset))
        slot = self._looked_up(slots.ravel(), self._offset(row, slots.shape[1], term, 1))
        is_weight = builder.icmp_signed("<", slot, _INDEX(0))
        places = self._at(self._weights, builder.not_(slot)), self._at(self._slots, slot)
        return builder.load(builder.select(is_weight, *places))

    def _offset(self, row: Value, down: int, term: Value, across: int) -> Value:
        builder = self._builder
        return builder.add(builder.mul(row, _INDEX(down)), builder.mul(term, _INDEX(across)))

    def _looked_up(self, numbers: Array, index: Value) -> Value:
        contents = ir.ArrayType(_INDEX, len(numbers))(numbers.tolist())
        name = self._module.get_unique_name("slots")
        table = cgutils.global_constant(self._module, name, contents)
        return self._builder.load(self._builder.gep(table, [_INDEX(0), index]))

    def _place(self, slot: int) -> Value:
        return self._at(self._weights, ~slot) if slot < 0 else self._at(self._slots, slot)

    def _at(self, pointer: Value, index: Index) -> Value:
        return self._builder.gep(pointer, [_INDEX(index) if isinstance(index, int) else index])
