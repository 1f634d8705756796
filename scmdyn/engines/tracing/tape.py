"""A function as a straight list of instructions on numbered slots, each of which holds a number.

Slot 0 holds zero, the inputs follow it, and each instruction fills the next free slots. The slot
`~i`, which is negative, is the i-th weight: any number that does not depend on the inputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scmdyn._arrays import Array

FIRST_INPUT = 1


class Instruction(NamedTuple):
    """Fills one slot, from `first` on, for each row of `operands[operand, row, term]`.

    An elementwise operation has one term. A reduction folds the terms, each of which is the product
    of its operands, so a matrix product is a "sum" with two.
    """

    operation: str
    operands: Array
    first: int

    @property
    def results(self) -> Array:
        return self.first + np.arange(self.operands.shape[1])


@dataclass(frozen=True, eq=False)
class Program:
    """All that machine code depends on, which leaves out the values of the weights."""

    inputs: int
    slots: int
    instructions: tuple[Instruction, ...]
    outputs: Array

    @cached_property
    def digest(self) -> str:
        found = sha256(repr((self.inputs, self.slots, self.outputs.tolist())).encode())
        for operation, operands, first in self.instructions:
            found.update(repr((operation, operands.shape, first)).encode() + operands.tobytes())
        return found.hexdigest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self.digest == other.digest


class Tape:
    """A program as it is being written."""

    def __init__(self, inputs: int) -> None:
        self.inputs = inputs
        self.slots = FIRST_INPUT + inputs
        self.instructions: list[Instruction] = []
        self.weights: list[float] = []

    def symbols(self, value: "Operand | ArrayLike") -> "Symbols":
        """Plain numbers become weights."""
        if isinstance(value, Symbols):
            return value
        numbers, first = np.asarray(value, float), len(self.weights)
        self.weights += numbers.ravel().tolist()
        return Symbols(self, ~np.arange(first, len(self.weights)).reshape(numbers.shape))

    def written(self, operation: str, operands: Sequence[Array]) -> "Symbols":
        """The results of an instruction whose operands broadcast to `[..., term]`."""
        stacked = np.stack(np.broadcast_arrays(*operands)).astype(np.int64)
        count, *shape, terms = stacked.shape
        instruction = Instruction(operation, stacked.reshape(count, prod(shape), terms), self.slots)
        self.instructions.append(instruction)
        self.slots += prod(shape)
        return Symbols(self, instruction.results.reshape(shape))

    def program(self, outputs: Array) -> Program:
        return Program(self.inputs, self.slots, tuple(self.instructions), outputs)


@dataclass(frozen=True, eq=False)
class Symbols:
    """An array of slots. Arithmetic on it writes to the tape, and a comparison gives 0 or 1."""

    tape: Tape
    slots: Array

    def __add__(self, other: "Operand") -> "Symbols":
        return apply("add", self, other)

    def __sub__(self, other: "Operand") -> "Symbols":
        return apply("sub", self, other)

    def __rsub__(self, other: "Operand") -> "Symbols":
        return apply("sub", other, self)

    def __mul__(self, other: "Operand") -> "Symbols":
        return apply("mul", self, other)

    def __truediv__(self, other: "Operand") -> "Symbols":
        return apply("div", self, other)

    def __rtruediv__(self, other: "Operand") -> "Symbols":
        return apply("div", other, self)

    def __neg__(self) -> "Symbols":
        return apply("neg", self)

    def __abs__(self) -> "Symbols":
        return apply("abs", self)

    def __lt__(self, other: "Operand") -> "Symbols":
        return apply("lt", self, other)

    def __le__(self, other: "Operand") -> "Symbols":
        return apply("le", self, other)

    def __gt__(self, other: "Operand") -> "Symbols":
        return apply("lt", other, self)

    def __ge__(self, other: "Operand") -> "Symbols":
        return apply("le", other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def arranged(self, slots: Array) -> "Symbols":
        return Symbols(self.tape, np.asarray(slots))


Operand = Symbols | float


def apply(operation: str, *operands: Operand) -> Symbols:
    """An elementwise operation, of which at least one operand is `Symbols`."""
    tape = next(each.tape for each in operands if isinstance(each, Symbols))
    return tape.written(operation, [tape.symbols(each).slots[..., None] for each in operands])
