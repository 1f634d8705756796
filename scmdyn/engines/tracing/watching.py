"""Finds the values that show how fast a function changes with its clock.

An integrator sees a function only where it samples it, so it can miss a short pulse, or take a fast
drive for a steady one. It cannot while no *watched* value changes by as much as 1 within a step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.engines.tracing.tape import FIRST_INPUT, Symbols, Tape

_PERIODIC = ("sin", "cos", "tan")
_STEPPED = ("lt", "le", "floor", "ceil", "trunc", "rint")
_CHOOSING = ("maximum", "minimum")
_TURNING_AT_ZERO = ("abs", "pow", "exp", "tanh", "atan", "erf", "erfc", "cosh")


class Clock(NamedTuple):
    """Which element of the flat input is the time, and which others change with it."""

    time: int
    state: Sequence[int]


def watched(tape: Tape, clock: Clock) -> Array:
    """The slots of the phases that involve the time, and of switches that the time alone throws."""
    timed, moving = np.zeros((2, tape.slots), bool)
    timed[FIRST_INPUT + clock.time] = True
    moving[FIRST_INPUT + np.array(clock.state, int)] = True
    found = [np.empty(0, np.int64)]
    for instruction in tuple(tape.instructions):
        operation, operands, _ = instruction
        results, read = instruction.results, np.maximum(operands, 0)  # a weight counts as slot 0
        timed[results] = timed[read].any(axis=(0, 2))
        moving[results] = moving[read].any(axis=(0, 2))
        scheduled = timed[results] & ~moving[results]
        if operation in _PERIODIC:
            found.append(operands[0, timed[results], 0])
        if not scheduled.any():
            continue
        first, *rest = (Symbols(tape, each[scheduled, 0]) for each in operands)
        squares = operation == "mul" and np.array_equal(*operands)
        if operation in _STEPPED:
            found.append(results[scheduled])
        elif operation in _CHOOSING:
            found.append((first < rest[0]).slots)
        elif operation in _TURNING_AT_ZERO or squares:
            found.append((first < 0).slots)
    return np.unique(np.concatenate(found))
