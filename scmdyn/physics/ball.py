"""A ball, and the linear drag on it."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass

import numpy as np

from scmdyn._arrays import Array
from scmdyn.parameters.declared import Declared, Value
from scmdyn.parameters.domains import LENGTH, MASS, NOT_NEGATIVE, POSITIVE
from scmdyn.physics.algebra import Number, Vec, law, norm, plus, times
from scmdyn.physics.part import Body


@dataclass(frozen=True)
class Ball(Body):
    """A moving ball, disc or bead.

    `drag` is linear, per second: the acceleration is -drag × velocity. `inertia` is I/(m r²),
    so 0.5 for a disc and 0.4 for a solid sphere; None is a ball that does not spin.
    """

    radius: Value
    mass: Value
    _: KW_ONLY
    drag: Value = 0.0
    inertia: Value | None = None
    _shape = "sphere"

    @property
    def _axes(self) -> None:
        return None

    def _declared(self) -> Iterator[Declared]:
        yield Declared("radius", self.radius, LENGTH)
        yield Declared("mass", self.mass, MASS)
        yield Declared("drag", self.drag, NOT_NEGATIVE)
        if self.inertia is not None:
            yield Declared("inertia", self.inertia, POSITIVE)

    def _half(self, own: Mapping[str, Array]) -> Array:
        return own["radius"].repeat(3, axis=-1)

    def _moments(self, own: Mapping[str, Array]) -> Array:
        return own.get("inertia", np.inf) * self._half(own) ** 2

    def _farthest(self, half: Array, direction: Array) -> Array:
        return half * direction

    def _nearest(self, half: Array, point: Array) -> Array:
        return point / np.maximum(np.linalg.norm(point / half, axis=-1, keepdims=True), 1.0)


@law
def drag_force(velocity: Vec, mass: Number, drag: Number) -> Vec:
    return times(-drag * mass, velocity)


@law
def off_centre(span: Vec) -> tuple[Number, Vec]:
    """The distance of what lies `span` from a centre, and the normal of anything round about it.

    Centres that coincide part along x.
    """
    distance = norm(span)
    coincide = distance == 0
    return distance, plus(times(1 / (distance + coincide), span), coincide, (1.0, 0.0, 0.0))
