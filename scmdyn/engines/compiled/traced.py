"""Calls the machine code of `Force` parts."""

from math import isnan

from scmdyn._arrays import Array
from scmdyn.engines.compiled.jit import inline, kernel, optional
from scmdyn.engines.compiled.vectors import Record, add, get, read, write
from scmdyn.engines.interface import (
    MASS_AT,
    OTHER_POSITION_AT,
    OTHER_VELOCITY_AT,
    POSITION_AT,
    TIME_AT,
    VELOCITY_AT,
)
from scmdyn.engines.tracing.native import call_at
from scmdyn.physics.algebra import Vec, plus

_BLOWN_UP = 1e77  # beyond this, a fourth power overflows


@inline
def load_arguments(memory: Array, sources: Array, values: Array) -> None:
    """Copy one draw's masses and parameters to where the functions read them."""
    for source in sources:
        memory[source.place] = values[source.column]


@optional
@inline
def push_traced(settings: Record, nodes: Array, traced: Array, memory: Array, time: float) -> None:
    """Add the forces to the nodes' `push`. The functions are given the true time and place."""
    origin = get(settings.origin)
    for index in range(len(traced)):
        call = traced[index]
        a, inputs = nodes[call.a], call.inputs
        if a.sunk and call.b < 0:
            continue
        memory[inputs + TIME_AT] = time
        write(memory, inputs + POSITION_AT, 3, plus(origin, 1.0, get(a.x)))
        write(memory, inputs + VELOCITY_AT, 3, get(a.v))
        if call.b >= 0:
            write(memory, inputs + OTHER_POSITION_AT, 3, plus(origin, 1.0, get(nodes[call.b].x)))
            write(memory, inputs + OTHER_VELOCITY_AT, 3, get(nodes[call.b].v))
        call_at(call.code, call.weights, memory, inputs, call.outputs)  # type: ignore[call-arg]
        force = read(memory, call.outputs, 3)
        if _has_nan(force):
            _note_fault(settings, memory, inputs, index)
        add(a.push, 1.0, force)
        if call.b >= 0:
            add(nodes[call.b].push, -1.0, force)


@inline
def _has_nan(a: Vec) -> bool:
    return isnan(a[0]) or isnan(a[1]) or isnan(a[2])


@kernel
def _note_fault(settings: Record, memory: Array, inputs: int, index: int) -> None:
    """Keep the state that gave NaN, unless it had blown up, which is not the function's fault."""
    for i in range(MASS_AT):
        if not abs(memory[inputs + i]) < _BLOWN_UP:
            return
    settings.fault = index
    for i in range(MASS_AT):
        memory[i] = memory[inputs + i]
