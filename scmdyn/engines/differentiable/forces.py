"""The built-in terms of the force on each body."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
from torch import Tensor

from scmdyn.engines.differentiable.bodies import Bodies, Pairs
from scmdyn.physics.ball import drag_force
from scmdyn.physics.joint import hinge_rate, hinge_torque, turning, turning_force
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
    columns = bodies.index([hinge.damping_at for hinge in bodies.scene.hinges])
    if len(columns) and bodies.matters(damping := bodies.values[:, columns]):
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


class _Hinges:
    """Rod and joint damping, with `damping[draw, hinge]`."""

    def __init__(self, bodies: Bodies, damping: Tensor) -> None:
        rods = bodies.scene.placed(Rod)
        self._bodies, self._damping = bodies, damping
        self._pairs = Pairs(bodies, rods)
        self._length = bodies.scalars(rods, "rod_length")
        own, other, _ = np.transpose(bodies.scene.hinges)
        each = np.eye(len(rods) + 1, len(rods))  # the last row is the fixed frame
        self._signs = bodies.constant(each[own] - each[other])  # [hinge, rod]

    def force(self, time: Tensor, position: Tensor, velocity: Tensor) -> Tensor:
        span, moving = self._pairs.separation(position), self._pairs.relative(velocity)
        torque = self._signs.T @ hinge_torque(self._signs @ turning(span, moving), self._damping)
        return self._pairs.spread(turning_force(span, torque)[..., : span.shape[-1]])

    def rate(self, position: Tensor, velocity: Tensor) -> Tensor:
        damping = self._damping.abs() @ (self._signs.abs() * self._signs.abs().sum(1, keepdim=True))
        return hinge_rate(self._pairs.total(self._bodies.lightness), self._length, damping)
