"""How a user's force or rate is called in torch, and what is said when it fails."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from scmdyn._errors import InputError
from scmdyn._plain import number_in
from scmdyn.graph.maybe import EXISTS
from scmdyn.graph.scene import Placement
from scmdyn.graph.variables import Variable
from scmdyn.parameters.casting import Casting
from scmdyn.physics.force import Forcing


@dataclass(frozen=True)
class State:
    """What a force sees: `position` and `velocity` are `[..., axis]`, the rest `[..., 1]`.

    On an edge `other` is the far end. A pivot is at rest and has infinite mass.
    """

    time: Tensor
    position: Tensor
    velocity: Tensor
    mass: Tensor
    other: "State | None" = None


def force_groups(placements: Iterable[Placement]) -> list[tuple[Forcing, list[Placement]]]:
    """The placements of forces that one call of a function can serve, with one such part."""
    groups: dict[Any, tuple[Forcing, list[Placement]]] = {}
    for p in placements:
        if isinstance(p.part, Forcing):
            sizes = frozenset((name, len(columns)) for name, columns in p.columns.items())
            key = id(p.part._law), len(p.ends), sizes
            groups.setdefault(key, (p.part, []))[1].append(p)
    return list(groups.values())


def called(part: Forcing, state: State, parameters: Mapping[str, Tensor], name: str) -> Tensor:
    """The force, in the shape and the precision of `state.position`.

    That of a `Maybe` is multiplied by the parameter `exists`, which the function does not see.
    """
    position, own = state.position, dict(parameters)
    exists = None if EXISTS in part._own_names else own.pop(EXISTS, None)
    with Casting(position.dtype, position.device):
        force = part._law(state, **own)
    if isinstance(force, Tensor) and force.shape in (position.shape, position.shape[-1:]):
        force = force.to(position).expand_as(position)
        return force if exists is None else exists * force
    found = f"the shape {tuple(force.shape)}" if isinstance(force, Tensor) else type(force)
    raise InputError(
        f"{name} returned {found}. Return a torch tensor with the shape of "
        f"state.position, here {tuple(position.shape)}. Index axes as [..., i], and sum over "
        "them with keepdim=True."
    )


def called_rate(part: Variable, arguments: dict[str, Any], name: str) -> Tensor:
    """The rate of one draw, as `[1]`."""
    assert part.rate is not None
    with Casting(torch.float64):
        rate = part.rate(**arguments)
    if isinstance(rate, Tensor) and rate.numel() == 1:
        return rate.double().reshape(1)
    if not isinstance(rate, Tensor) and (number := number_in(rate)) is not None:
        return torch.tensor([number], dtype=torch.float64)
    found = f"the shape {tuple(rate.shape)}" if isinstance(rate, Tensor) else type(rate)
    raise InputError(
        f"{name} returned {found} for one draw. Return a torch tensor with one number for each "
        "draw. Take one axis of a vector as [..., 0]."
    )


def returned_nan(
    name: str, time: float, position: Sequence[float], velocity: Sequence[float]
) -> InputError:
    return InputError(
        f"{name} returned NaN at time {time:g}, position {position} and velocity {velocity}. "
        "Look for 0/0, as in the direction of a zero velocity, or for a root or logarithm of a "
        "negative number."
    )
