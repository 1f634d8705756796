"""A fixed point."""

from collections.abc import Iterator
from dataclasses import dataclass

from scmdyn.parameters.declared import AXES, Declared, Vector
from scmdyn.parameters.domains import PLACE
from scmdyn.physics.part import Fixture


@dataclass(frozen=True)
class Pivot(Fixture):
    """A fixed point that rods and springs hang from."""

    position: Vector
    _node_dimension = "pivot"
    _anchors = True
    _removable = False

    def _declared(self) -> Iterator[Declared]:
        yield Declared("pivot_position", self.position, PLACE, AXES, "place")
