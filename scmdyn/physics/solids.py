"""Bodies whose orientation matters. In three axes, the rigid engine moves them."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass

import numpy as np
from torch.distributions import Distribution

from scmdyn._arrays import Array
from scmdyn._plain import index_among
from scmdyn.parameters.declared import AXES, Declared, Value, Vector, size_of
from scmdyn.parameters.domains import LENGTH, MASS, POSITIVE
from scmdyn.physics.part import Body


@dataclass(frozen=True)
class Box(Body):
    """A rigid cuboid, or a rectangle.

    `size` is the full sides along the body's own x, y and z; one number or `Shared` is a cube.
    `inertia` is the principal moments over the mass, and None a uniform solid.

    With two sides it is a rectangle in a scene of two axes. It then has an `angle`, and its
    `inertia` is one number.
    """

    size: Vector | Value
    mass: Value
    _: KW_ONLY
    inertia: Vector | Value | None = None
    _shape = "box"

    @property
    def _axes(self) -> int:
        return 2 if size_of(self.size) == 2 else 3

    def _declared(self) -> Iterator[Declared]:
        yield Declared("box_size", _for_each_axis(self.size), LENGTH, AXES)
        yield Declared("mass", self.mass, MASS)
        if self.inertia is not None and self._axes == 2:
            yield Declared("box_inertia", self.inertia, POSITIVE)
        elif self.inertia is not None:
            yield Declared("box_inertia", _for_each_axis(self.inertia), POSITIVE, AXES)

    def _half(self, own: Mapping[str, Array]) -> Array:
        half = own["box_size"] / 2
        if self._axes == 2:  # as thick as it is narrow, which changes neither extreme
            return np.concatenate([half, half.min(axis=-1, keepdims=True)], axis=-1)
        return half

    def _moments(self, own: Mapping[str, Array]) -> Array:
        squares = own["box_size"] ** 2
        return own.get("box_inertia", (squares.sum(axis=-1, keepdims=True) - squares) / 12)

    def _farthest(self, half: Array, direction: Array) -> Array:
        return half * np.sign(direction)

    def _nearest(self, half: Array, point: Array) -> Array:
        return np.clip(point, -half, half)


@dataclass(frozen=True)
class Cylinder(Body):
    """A rigid cylinder, whose `length` lies along the body's own `axis`.

    `inertia` is the principal moments over the mass, about the body's x, y and z, and None a
    uniform solid.
    """

    radius: Value
    length: Value
    mass: Value
    _: KW_ONLY
    inertia: Vector | None = None
    axis: str = "z"
    _shape = "cylinder"

    def __post_init__(self) -> None:
        index_among("axis", self.axis, "xyz")

    @property
    def _long_axis(self) -> int:
        return "xyz".index(self.axis)

    def _declared(self) -> Iterator[Declared]:
        yield Declared("cylinder_radius", self.radius, LENGTH)
        yield Declared("cylinder_length", self.length, LENGTH)
        yield Declared("mass", self.mass, MASS)
        if self.inertia is not None:
            yield Declared("cylinder_inertia", self.inertia, POSITIVE, AXES)

    def _half(self, own: Mapping[str, Array]) -> Array:
        return self._by_axis(own["cylinder_length"] / 2, own["cylinder_radius"])

    def _moments(self, own: Mapping[str, Array]) -> Array:
        radius, length = own["cylinder_radius"], own["cylinder_length"]
        uniform = self._by_axis(radius**2 / 2, radius**2 / 4 + length**2 / 12)
        return own.get("cylinder_inertia", uniform)

    def _farthest(self, half: Array, direction: Array) -> Array:
        across = self._by_axis(0.0, direction)
        size = np.maximum(np.linalg.norm(across, axis=-1, keepdims=True), 1e-300)
        return half * self._by_axis(np.sign(direction), across / size)

    def _nearest(self, half: Array, point: Array) -> Array:
        out = np.linalg.norm(self._by_axis(0.0, point / half), axis=-1, keepdims=True)
        return self._by_axis(np.clip(point, -half, half), point / np.maximum(out, 1.0))

    def _by_axis(self, along: Array | float, across: Array) -> Array:
        return np.where(np.arange(3) == self._long_axis, along, across)


def _for_each_axis(value: Vector | Value) -> Vector | Value:
    single = size_of(value) is None and not isinstance(value, Distribution)
    return (value,) * 3 if single else value  # type: ignore[return-value]
