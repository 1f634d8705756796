"""Calls a scene's equations. A variable is a body of unit mass, whose velocity is its value."""

import numpy as np

from scmdyn._arrays import Array
from scmdyn.engines.compiled.jit import inline, kernel, optional
from scmdyn.engines.compiled.vectors import Record, add, get, read, write
from scmdyn.engines.interface import ELAPSED_AT, TIME_AT
from scmdyn.engines.tracing.native import call_at
from scmdyn.physics.algebra import plus


@optional
@kernel
def push_equations(
    settings: Record, nodes: Array, call: Record, memory: Array, time: float
) -> None:
    """Add the rates and the forces to the nodes' `push`, at a `time` since the epoch."""
    axes, origin = settings.axes, get(settings.origin)
    memory[TIME_AT], memory[ELAPSED_AT] = settings.epoch + time, time
    for node in nodes:
        if node.variable:
            memory[node.inputs] = node.v.x
        elif node.inputs:
            write(memory, node.inputs, axes, plus(origin, 1.0, get(node.x)))
            write(memory, node.inputs + axes, axes, get(node.v))
    weights = np.int64(memory.ctypes.data + 8 * call.weights)
    call_at(call.code, weights, memory, 0, call.outputs)  # type: ignore[call-arg]
    for node in nodes:
        if node.inputs:
            add(node.push, 1.0, read(memory, node.outputs, 1 if node.variable else axes))


@optional
@inline
def load_drive(settings: Record, memory: Array, drive: Array) -> None:
    for i in range(len(drive)):
        memory[settings.drive + i] = drive[i]
