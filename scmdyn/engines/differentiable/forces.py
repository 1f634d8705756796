"""The built-in terms of the force on each body."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from scmdyn.engines.differentiable.bodies import Bodies, Pairs
from scmdyn.physics.algebra import dot
from scmdyn.physics.ball import drag_force
from scmdyn.physics.joint import Joint
from scmdyn.physics.rod import Rod
from scmdyn.physics.spring import Spring, spring_force, spring_rate


class Term(Protocol):
    """One term of the force. `time` is `[draw]`, and the others are `[draw, body, axis]`."""

    def force(self, time: Tensor, position: Tensor, velocity: Tensor) -> Tensor: ...

    def rate(self, position: Tensor, velocity: Tensor) -> Tensor | None:
        """Radians per unit of time, `[draw, any]`, or None to have the engine probe for it."""
        ...


def built_in_terms(bodies: Bodies) -> Iterator[Term]:
    if bodies.matters(drag := bodies.scalars(bodies.balls, "drag")):
        yield Drag(bodies, drag)
    if bodies.scene.placed(Spring):
        yield _Springs(bodies)
    if bodies.scene.placed(Rod) and bodies.matters(damping := _damping_matrix(bodies)):
        yield _Hinges(bodies, damping)


class Drag:
    def __init__(self, bodies: Bodies, drag: Tensor) -> None:
        self._drag, self._mass = drag, bodies.mass

    def force(self, time: Tensor, position: Tensor, velocity: Tensor) -> Tensor:
        return drag_force(velocity, self._mass, self._drag)

    def rate(self, position: Tensor, velocity: Tensor) -> Tensor:
        return self._drag


class _Springs:
    def __init__(self, bodies: Bodies) -> None:
        springs = bodies.scene.placed(Spring)
        self._bodies = bodies
        self._pairs = Pairs(bodies, springs)
        names = ("spring_stiffness", "spring_length", "spring_damping")
        self._own = [bodies.scalars(springs, name) for name in names]

    def force(self, time: Tensor, position: Tensor, velocity: Tensor) -> Tensor:
        span, moving = self._pairs.separation(position), self._pairs.relative(velocity)
        return self._pairs.spread(spring_force(span, moving, *self._own))

    def rate(self, position: Tensor, velocity: Tensor) -> Tensor:
        span, moving = self._pairs.separation(position), self._pairs.relative(velocity)
        return spring_rate(span, moving, self._pairs.total(self._bodies.lightness), *self._own)


def _damping_matrix(bodies: Bodies) -> Tensor:
    """D in torque = −D × angular velocity, as `[draw, rod, rod]`."""
    rods = bodies.scene.placed(Rod)
    matrix = torch.diag_embed(bodies.scalars(rods, "rod_damping"))
    for joint in bodies.scene.placed(Joint):
        meets = np.array([joint.ends[0] in rod.ends for rod in rods], dtype=float)
        pattern = np.diag(meets)
        if joint.ends[0] < bodies.count:
            pattern = meets.sum() * pattern - np.outer(meets, meets)
        matrix = matrix + bodies.vectors([joint], "joint_damping") * bodies.constant(pattern)
    return matrix


class _Hinges:
    """Rod and joint damping. Turning is an antisymmetric matrix, so any number of axes works."""

    def __init__(self, bodies: Bodies, damping: Tensor) -> None:
        self._bodies = bodies
        self._pairs = Pairs(bodies, bodies.scene.placed(Rod))
        self._damping = damping

    def force(self, time: Tensor, position: Tensor, velocity: Tensor) -> Tensor:
        along = self._pairs.separation(position)
        lever = along / dot(along, along)[..., None]
        sweep = self._pairs.relative(velocity)[..., None] * lever[..., None, :]
        torque = (self._damping @ (sweep.mT - sweep).flatten(2)).view_as(sweep)
        return self._pairs.spread(dot(torque, lever[..., None, :]))

    def rate(self, position: Tensor, velocity: Tensor) -> Tensor:
        along = self._pairs.separation(position)
        lightness = self._pairs.total(self._bodies.lightness)
        return self._damping.abs().sum(-1) * lightness / dot(along, along)
