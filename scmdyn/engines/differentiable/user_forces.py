"""Calls the functions of `Force` parts, and checks what they return."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from scmdyn._errors import InputError
from scmdyn.engines.differentiable.bodies import Bodies
from scmdyn.engines.differentiable.forces import Term
from scmdyn.graph.parts import Force
from scmdyn.graph.scene import Placement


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


class Ends:
    """Gathers the `State` of some nodes, or of some edges, and hands forces back to bodies."""

    def __init__(self, bodies: Bodies, placements: Sequence[Placement]) -> None:
        ends = np.array([p.ends for p in placements])
        signs = np.zeros((len(bodies.scene.nodes), len(ends)))
        signs[ends, np.arange(len(ends))[:, None]] = (1, -1)[: ends.shape[1]]
        self._signs = bodies.constant(signs[: bodies.count]).expand(len(bodies.values), -1, -1)
        self._origin = bodies.origin
        self._anchors = bodies.anchors if ends.max() >= bodies.count else None
        self._ends = [bodies.index(end) for end in ends.T]
        mass = nn.functional.pad(bodies.mass, (0, len(signs) - bodies.count), value=inf)
        self._masses = [mass[:, end, None] for end in self._ends]

    def state(self, time: Tensor, position: Tensor, velocity: Tensor) -> State:
        """The state with the leading dimensions `[draw, node or edge]`."""
        if self._anchors is not None:
            position = torch.cat([position, self._anchors], 1)
            velocity = torch.cat([velocity, torch.zeros_like(self._anchors)], 1)
        position = self._origin.true_position(position)
        time = self._origin.true_time(time)[:, None, None].expand_as(self._masses[0])
        found = [
            (time, position.index_select(1, end), velocity.index_select(1, end), mass)
            for end, mass in zip(self._ends, self._masses, strict=True)
        ]
        return State(*found[0], other=State(*found[1]) if len(found) > 1 else None)

    def spread(self, force: Tensor) -> Tensor:
        return torch.bmm(self._signs, force)


def user_terms(bodies: Bodies) -> Iterator[Term]:
    """One term for each function, so that a force on many nodes or edges is one call."""
    groups: dict[Any, tuple[Force, list[Placement]]] = {}
    for p in bodies.scene.placements:
        if isinstance(p.part, Force) and bodies.scene.acts(p):
            key = (id(p.part.function), len(p.ends), frozenset(p.columns))
            groups.setdefault(key, (p.part, []))[1].append(p)
    for part, placements in groups.values():
        yield _UserForce(bodies, part, placements)


class _UserForce:
    def __init__(self, bodies: Bodies, part: Force, placements: list[Placement]) -> None:
        self._function = part.function
        self._nodes = bodies.scene.nodes
        self._placements = placements
        self._ends = Ends(bodies, placements)
        self._parameters = {
            name: bodies.vectors(placements, f"force_{name}") for name in part.parameters or {}
        }

    def force(self, time: Tensor, position: Tensor, velocity: Tensor) -> Tensor:
        state = self._ends.state(time, position, velocity)
        with Casting(position.dtype):
            force = self._function(state, **self._parameters)
        force = self._shaped(force, state.position)
        if force.isnan().any():
            self._refuse_nan(force, state)
        return self._ends.spread(force)

    def rate(self, position: Tensor, velocity: Tensor) -> None:
        return None

    def _shaped(self, force: Any, position: Tensor) -> Tensor:
        if isinstance(force, Tensor) and force.shape in (position.shape, position.shape[-1:]):
            return force.to(position).expand_as(position)
        found = f"the shape {tuple(force.shape)}" if isinstance(force, Tensor) else type(force)
        raise InputError(
            f"{self._name(0)} returned {found}. Return a torch tensor with the shape of "
            f"state.position, here {tuple(position.shape)}. Index axes as [..., i], and sum over "
            "them with keepdim=True."
        )

    def _refuse_nan(self, force: Tensor, state: State) -> None:
        """A draw that has already blown up is not the function's fault, and just becomes NaN."""
        ends = [state] if state.other is None else [state, state.other]
        given = [x for end in ends for x in (end.position, end.velocity)]
        given += [state.time, state.mass, *self._parameters.values()]
        sound = (torch.cat(given, -1).abs() < torch.finfo(force.dtype).max ** 0.25).all(-1)
        for draw, place in (force.isnan().any(-1) & sound).nonzero()[:1].tolist():
            raise InputError(
                f"{self._name(place)} returned NaN at time {state.time[draw, place, 0]:g}, "
                f"position {state.position[draw, place].tolist()} and velocity "
                f"{state.velocity[draw, place].tolist()}. Look for 0/0, as in the direction of "
                "a zero velocity, or for a root or logarithm of a negative number."
            )

    def _name(self, place: int) -> str:
        ends = tuple(self._nodes[end] for end in self._placements[place].ends)
        where = f"node {ends[0]!r}" if len(ends) == 1 else f"edge {ends!r}"
        return f"The Force on {where}"


class Casting(TorchFunctionMode):
    """Runs a network in the engine's precision by casting its weights as they are read.

    Unlike swapping a module's weights, this changes nothing that the user owns, and it reaches
    a network that a plain function closes over.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        try:
            return self._call(func, args, kwargs or {}, nn.Parameter)
        except RuntimeError:
            # Other tensors are cast only when they must be, as a write to a copy would be lost.
            return self._call(func, args, kwargs or {}, Tensor)

    def _call(self, func: Callable[..., Any], args: Any, kwargs: Any, kind: type[Tensor]) -> Any:
        def cast(x: Any) -> Any:
            if type(x) in (list, tuple):
                return type(x)(map(cast, x))
            return x.to(self._dtype) if isinstance(x, kind) and x.is_floating_point() else x

        return func(*map(cast, args), **{name: cast(x) for name, x in kwargs.items()})
