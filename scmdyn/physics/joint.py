"""Friction at a hinge."""

from collections.abc import Iterator
from dataclasses import dataclass

from scmdyn.parameters.declared import Declared, Value
from scmdyn.parameters.domains import (
    NOT_NEGATIVE,
)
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
