"""Calls the functions of `Force` parts, and checks what they return."""

from collections.abc import Iterator, Sequence
from math import inf

import numpy as np
import torch
from torch import Tensor, nn

from scmdyn.engines.calling import State, called, force_groups, returned_nan
from scmdyn.engines.differentiable.bodies import Bodies
from scmdyn.engines.differentiable.forces import Term
from scmdyn.graph.binding import function_name
from scmdyn.graph.scene import Placement
from scmdyn.physics.force import Forcing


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
    for part, placements in force_groups(bodies.scene.placed(Forcing)):
        yield _UserForce(bodies, part, placements)


class _UserForce:
    def __init__(self, bodies: Bodies, part: Forcing, placements: list[Placement]) -> None:
        self._part = part
        self._names = [function_name(bodies.scene, placement) for placement in placements]
        self._ends = Ends(bodies, placements)
        self._parameters = {
            name.removeprefix("force_"): bodies.vectors(placements, name)
            for name in placements[0].columns
        }

    def force(self, time: Tensor, position: Tensor, velocity: Tensor) -> Tensor:
        state = self._ends.state(time, position, velocity)
        force = called(self._part, state, self._parameters, self._names[0])
        if force.isnan().any():
            self._refuse_nan(force, state)
        return self._ends.spread(force)

    def rate(self, position: Tensor, velocity: Tensor) -> None:
        return None

    def _refuse_nan(self, force: Tensor, state: State) -> None:
        """A draw that has already blown up is not the function's fault, and just becomes NaN."""
        ends = [state] if state.other is None else [state, state.other]
        given = [x for end in ends for x in (end.position, end.velocity)]
        given += [state.time, state.mass, *self._parameters.values()]
        sound = (torch.cat(given, -1).abs() < torch.finfo(force.dtype).max ** 0.25).all(-1)
        for draw, place in (force.isnan().any(-1) & sound).nonzero()[:1].tolist():
            raise returned_nan(
                self._names[place],
                state.time[draw, place, 0].item(),
                state.position[draw, place].tolist(),
                state.velocity[draw, place].tolist(),
            )
