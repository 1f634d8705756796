"""Compiles the functions of a scene's `Force` parts, for the compiled engine to call."""

from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import pad

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.engines.calling import State, called, force_groups, returned_nan
from scmdyn.engines.interface import (
    MASS_AT,
    OTHER_MASS_AT,
    OTHER_POSITION_AT,
    OTHER_VELOCITY_AT,
    PARAMETERS_AT,
    POSITION_AT,
    TIME_AT,
    VELOCITY_AT,
)
from scmdyn.engines.tracing.compiling import Compiled, compile_function
from scmdyn.engines.tracing.failures import Entangled, Untraceable
from scmdyn.engines.tracing.watching import Clock
from scmdyn.graph.binding import function_name
from scmdyn.graph.scene import Placement, Scene
from scmdyn.physics.force import Forcing

_CLOCK = Clock(TIME_AT, range(POSITION_AT, MASS_AT))


class TracedForce(NamedTuple):
    placement: Placement
    compiled: Compiled


def traced_forces(scene: Scene) -> list[TracedForce]:
    """One for each `Force` that acts. Raises `Untraceable`, with the text of a warning.

    A scene with `traces` traces a function once, whatever its masks. Any other traces it afresh, as
    nothing less shows all that the function reads. Unchanged operations are not compiled again.
    """
    if scene.has_equations:  # which hold its forces
        return []
    traces, found = {} if scene.traces is None else scene.traces, []
    for part, placements in force_groups(scene.placements):
        acting = [placement for placement in placements if scene.acts(placement)]
        if not acting:
            continue
        key = part, len(acting[0].ends), scene.axes, *acting[0].columns
        if key not in traces:
            traces[key] = _compiled(scene, part, acting[0], len(placements))
        if isinstance(traces[key], str):
            raise Untraceable(traces[key])
        found += [TracedForce(placement, traces[key]) for placement in acting]
    return found


def gave_nan(scene: Scene, placement: Placement, inputs: Array) -> InputError:
    position, velocity = (
        inputs[at : at + scene.axes].tolist() for at in (POSITION_AT, VELOCITY_AT)
    )
    return returned_nan(function_name(scene, placement), inputs[TIME_AT], position, velocity)


def _compiled(scene: Scene, part: Forcing, placement: Placement, count: int) -> Compiled | str:
    """The function that `count` placements like this one share, or why it stays in torch."""
    name, axes = function_name(scene, placement), scene.axes
    sizes = {key.removeprefix("force_"): len(own) for key, own in sorted(placement.columns.items())}

    def flat(inputs: Tensor, *parameters: Tensor) -> Tensor:
        def state(position: int, velocity: int, mass: int, other: State | None = None) -> State:
            fields = (TIME_AT, 1), (position, axes), (velocity, axes), (mass, 1)
            time, *own = (inputs[..., at : at + size].clone() for at, size in fields)
            return State(time, own[0], own[1], own[2], other)

        on_edge = len(placement.ends) > 1
        other = state(OTHER_POSITION_AT, OTHER_VELOCITY_AT, OTHER_MASS_AT) if on_edge else None
        near = state(POSITION_AT, VELOCITY_AT, MASS_AT, other)
        force = called(part, near, dict(zip(sizes, parameters, strict=True)), name)
        return pad(force, (0, 3 - axes))

    try:
        return compile_function(flat, [PARAMETERS_AT, *sizes.values()], [count], _CLOCK)
    except Entangled:
        raise InputError(
            f"{name} mixes the draws, which it is given many at a time. Take a norm, a sum or a "
            "mean over the last dimension alone, as in norm(dim=-1, keepdim=True)."
        ) from None
    except Untraceable as error:
        return (
            f"{name} cannot be compiled, because {error}. It runs in torch, which is many times "
            "slower. Write it in torch operations alone, with torch.where in place of `if`."
        )
