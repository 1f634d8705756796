"""A scene with one batch of parameter values: masses, and the vectors between nodes."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scmdyn._arrays import Array
from scmdyn.engines.switching import Switches
from scmdyn.graph.scene import Placement, Scene
from scmdyn.physics.algebra import ratio
from scmdyn.physics.ball import Ball
from scmdyn.physics.rod import Rod, rod_masses


class Origin(NamedTuple):
    """What the engine counts from: a `time[draw]` in float64, and a `place[draw, axis]`."""

    time: Tensor
    place: Tensor

    def true_time(self, time: Tensor) -> Tensor:
        return (self.time + time).to(time.dtype)

    def true_position(self, position: Tensor) -> Tensor:
        """For `position[draw, any, axis]`."""
        return position + self.place[:, None]


class Bodies:
    """The bodies of `scene` under `values[draw, column]`. Each quantity is made on first use.

    `weights[[draw,] row, unit]` stand in for those that the scene's networks have learned.
    """

    def __init__(
        self, scene: Scene, values: Tensor, origin: Origin, weights: Tensor | None = None
    ) -> None:
        self.scene = scene
        self.values = Switches(scene)(values)
        self.origin = origin
        self.weights = weights
        self.count = len(scene.bodies)
        self.balls = scene.placed(Ball, masked=True)
        self.precision = torch.finfo(values.dtype).eps
        # Split by name once, as each read of `values` itself costs a gradient of its full size.
        groups = [np.concatenate(list(p.columns.values())) for p in scene.parameters.values()]
        order = np.concatenate(groups)
        pieces = values.index_select(1, self.index(order)).split([len(g) for g in groups], 1)
        self._named = dict(zip(scene.parameters, pieces, strict=True))
        self._places = np.empty_like(order)
        self._places[order] = np.concatenate([np.arange(len(g)) for g in groups])

    def constant(self, array: Array) -> Tensor:
        return torch.as_tensor(array, dtype=self.values.dtype, device=self.values.device)

    def index(self, array: Array | Sequence[int]) -> Tensor:
        return torch.as_tensor(array, dtype=torch.long, device=self.values.device)

    def vectors(self, placements: Sequence[Placement], name: str) -> Tensor:
        """One parameter of several parts, as `[draw, part, component]`."""
        columns = np.array([p.columns[name] for p in placements])
        found = self._named[name].index_select(1, self.index(self._places[columns.ravel()]))
        return found.reshape(len(found), *columns.shape)

    def scalars(self, placements: Sequence[Placement], name: str) -> Tensor:
        """One parameter of several parts, as `[draw, part]`."""
        return self.vectors(placements, name)[..., 0]

    def role(self, placements: Sequence[Placement], role: str, size: int = 1) -> Tensor:
        """What has a role in several parts, `[draw, part, component]`, and 0 where none has."""
        columns = np.array([p.roles.get(role, [-1] * size) for p in placements], np.intp)
        places = self.index(columns.reshape(-1, size))
        return self.values[:, places].masked_fill(places < 0, 0.0)

    def matters(self, parameter: Tensor) -> bool:
        """Whether a term that is proportional to `parameter` has a value or a gradient."""
        return parameter.requires_grad or bool(parameter.any())

    @cached_property
    def mass(self) -> Tensor:
        return self.scalars(self.balls, "mass")

    @cached_property
    def radius(self) -> Tensor:
        return self.scalars(self.balls, "radius")

    @cached_property
    def anchors(self) -> Tensor:
        """`[draw, fixed node, axis]`: the place of each fixture, or the start of its route."""
        scene = self.scene
        homes = np.zeros((len(scene.fixtures), scene.axes))
        for node, route in scene.routes.items():
            homes[node - self.count] = route.position[0]
        homes_here = self.constant(homes) - self.origin.place[:, None]
        return homes_here + self.role(scene.fixtures, "place", scene.axes)

    @cached_property
    def gravity(self) -> Tensor:
        """The acceleration that gravity gives, `[draw, body or 1, axis]`, ignoring constraints."""
        field = self._named["gravity"][:, None]
        if self._rod_masses is None:
            return field
        return self.accelerate((self._own_mass + self._rod_masses[1])[..., None] * field)

    @cached_property
    def inverse_mass(self) -> Tensor:
        """`[draw, body, body]`. It is the same along every axis."""
        if self._rod_masses is None:
            return torch.diag_embed(self.lightness)
        return torch.linalg.inv_ex(torch.diag_embed(self._own_mass) + self._rod_masses[0])[0]

    @cached_property
    def lightness(self) -> Tensor:
        """The diagonal of `inverse_mass`."""
        if self._rod_masses is None:
            return 1 / self._own_mass
        return self.inverse_mass.diagonal(dim1=1, dim2=2)

    @cached_property
    def inverse_inertia(self) -> Tensor:
        """`[draw, body]`, and zero for a ball that does not spin."""
        inertia = self.values[:, self.index(np.maximum(self.scene.of_bodies("inertia"), 0))]
        inertia = torch.where(self.constant(self.scene.spinning) > 0, inertia, 0.0)
        return ratio(torch.ones_like(inertia), inertia * self.mass * self.radius**2)

    def accelerate(self, force: Tensor) -> Tensor:
        """What `force[draw, body, axis]` does, ignoring constraints."""
        if self._rod_masses is None:
            return force * self._lightness_by_axis
        return self.inverse_mass @ force

    def by_axis(self, of_bodies: Tensor) -> Tensor:
        """Repeats `[draw, body]` for each axis. Broadcasting over so short a dimension is slow."""
        return torch.stack([of_bodies] * self.scene.axes, -1)

    @cached_property
    def _lightness_by_axis(self) -> Tensor:
        return self.by_axis(self.lightness)

    @cached_property
    def _own_mass(self) -> Tensor:
        """A massless ball whose rods are all masked moves on as if it had unit mass."""
        carried = 0.0 if self._rod_masses is None else self._rod_masses[0].diagonal(0, 1, 2)
        return self.mass.masked_fill(self.mass + carried == 0, 1.0)

    @cached_property
    def _rod_masses(self) -> tuple[Tensor, Tensor] | None:
        """What rods add to the mass matrix, and to the mass that gravity pulls at each body."""
        rods = self.scene.placed(Rod)
        if not rods or not self.matters(mass := self.vectors(rods, "rod_mass")):
            return None
        signs = Pairs(self, rods).signs
        a, b = signs.clamp(min=0), -signs.clamp(max=0)  # [rod, body]
        own = self.vectors(rods, "rod_centre"), self.vectors(rods, "rod_inertia")
        first, second, between = rod_masses(mass, *own)
        matrix = a.T @ (first * a + between * b) + b.T @ (between * a + second * b)
        return matrix, ((first + between) * a + (second + between) * b).sum(1)


class Pairs:
    """The vectors from the second end of each of some edges to its first end."""

    def __init__(self, bodies: Bodies, placements: Sequence[Placement]) -> None:
        signs = np.zeros((len(placements), len(bodies.scene.nodes)))
        signs[np.arange(len(signs))[:, None], [p.ends for p in placements]] = 1, -1
        self.signs = bodies.constant(signs[:, : bodies.count])  # [pair, body]
        # One large product over all axes is much faster than a small one for each draw.
        expanded = np.kron(signs, np.eye(bodies.scene.axes))
        moving, fixed = np.hsplit(expanded, [bodies.count * bodies.scene.axes])
        self._expanded = bodies.constant(np.ascontiguousarray(moving))
        self._offset = None
        if fixed.any():
            offset = bodies.anchors.flatten(1) @ bodies.constant(fixed).T
            self._offset = offset.unflatten(1, (len(signs), -1))

    def separation(self, position: Tensor) -> Tensor:
        between = self.relative(position)
        return between if self._offset is None else between + self._offset

    def relative(self, velocity: Tensor) -> Tensor:
        return (velocity.flatten(1) @ self._expanded.T).unflatten(1, (len(self.signs), -1))

    def spread(self, force: Tensor) -> Tensor:
        """The force on each body, when first ends get `force` and second ends its opposite."""
        return (force.flatten(1) @ self._expanded).unflatten(1, (self.signs.shape[1], -1))

    def total(self, of_bodies: Tensor) -> Tensor:
        """The sum of `of_bodies[draw, body]` over each pair's moving ends."""
        return of_bodies @ self.signs.abs().T
