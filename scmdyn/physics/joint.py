"""Friction at a hinge."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from scmdyn.parameters.declared import Declared, Value
from scmdyn.parameters.domains import NOT_NEGATIVE
from scmdyn.physics.algebra import Number, Vec, cross, dot, law, times
from scmdyn.physics.part import Part


@dataclass(frozen=True)
class Joint(Part):
    """Friction at a hinge, placed beside a ball or a pivot: `part=(Ball(...), Joint(1e-4))`.

    At a ball, each two rods that meet feel a torque of `damping` × their relative angular
    velocity. At a pivot, each rod feels it against the fixed frame.
    """

    damping: Value = 0.0
    _node_dimension = "node"

    def _declared(self) -> Iterator[Declared]:
        yield Declared("joint_damping", self.damping, NOT_NEGATIVE)


class Hinge(NamedTuple):
    """A damper between two rods, or between a rod and the fixed frame if `other` is -1."""

    rod: int
    other: int
    damping_at: int  # its column of the values


@law
def turning(span: Vec, velocity: Vec) -> Vec:
    """The angular velocity of a rod, from the place and the velocity of one end past the other."""
    return times(1 / dot(span, span), cross(span, velocity))


@law
def hinge_torque(turning: Vec, damping: Number) -> Vec:
    return times(-damping, turning)


@law
def turning_force(span: Vec, torque: Vec) -> Vec:
    """The force on that end which, with its opposite on the other, gives a rod the `torque`."""
    return times(1 / dot(span, span), cross(torque, span))


@law
def hinge_rate(mobility: Number, length: Number, damping: Number) -> Number:
    """How fast the turning of a rod decays. `mobility` is the sum of its ends' inverse masses."""
    return damping * mobility / length**2
