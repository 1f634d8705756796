"""Fixtures with a `_gap` of their own, which kernels call as traced machine code."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from scmdyn._arguments import check_limit
from scmdyn._arrays import Array
from scmdyn.engines.compiled.jit import inline, kernel, optional
from scmdyn.engines.compiled.vectors import Record, read, write
from scmdyn.engines.tracing.compiling import Compiled, compile_function
from scmdyn.engines.tracing.native import call_at
from scmdyn.graph.scene import Placement, Scene
from scmdyn.physics.algebra import Vec
from scmdyn.physics.part import Fixture

#: A node's `call` holds the span, this many numbers at most, and then the distance and the normal.
MOST_NUMBERS = 12
_NUMBERS_AT, _DISTANCE_AT = 3, 3 + MOST_NUMBERS
CALL_SIZE = _DISTANCE_AT + 4


def traced_gaps(scene: Scene, nodes: Array) -> list[Compiled]:
    """Points the `nodes` to their code, which the result owns. May raise `Untraceable`."""
    traces, found = {} if scene.traces is None else scene.traces, []
    for part, placement in scene.own_shapes:
        columns = [column for name in part._of_shape for column in placement.columns[name]]
        check_limit(len(columns), MOST_NUMBERS, "numbers in a shape", "Split it into several.")
        key = part._gap, placement.ends, scene.axes
        if key not in traces:
            traces[key] = _compiled(part, placement, scene.axes)
        node = nodes[placement.ends[0]]
        node["code"], node["weights"] = traces[key].address, traces[key].weights.ctypes.data
        node["columns"][: len(columns)] = columns
        found.append(traces[key])
    return found


def _compiled(part: Fixture, placement: Placement, axes: int) -> Compiled:
    def flat(span: Tensor, *own: Tensor) -> Tensor:
        named = dict(zip(part._of_shape, own, strict=True))
        distance, normal = part._off(span[..., :axes], named)
        return torch.cat([distance[..., None], pad(normal, (0, 3 - normal.shape[-1]))], -1)

    sizes = [len(placement.columns[name]) for name in part._of_shape]
    return compile_function(flat, [_NUMBERS_AT, *sizes])


@optional
@inline
def load_shape(node: Record, values: Array) -> None:
    for i in range(MOST_NUMBERS):
        node.call[_NUMBERS_AT + i] = values[int(node.columns[i])]


@kernel
def off_shape(node: Record, span: Vec) -> tuple[float, Vec]:
    write(node.call, 0, 3, span)
    call_at(node.code, node.weights, node.call, 0, _DISTANCE_AT)  # type: ignore[call-arg]
    return node.call[_DISTANCE_AT], read(node.call, _DISTANCE_AT + 1, 3)
