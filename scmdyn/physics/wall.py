"""An endless plane."""

from collections.abc import Iterator
from dataclasses import dataclass

from scmdyn.parameters.declared import AXES, Declared, Vector
from scmdyn.parameters.domains import PLACE, REAL
from scmdyn.physics.algebra import Number, Vec, dot, law
from scmdyn.physics.part import Fixture


@dataclass(frozen=True)
class Wall(Fixture):
    """A fixed, endless plane through `point`. `normal` points to the side that balls are on."""

    point: Vector
    normal: Vector
    _node_dimension = "wall"
    _removable = False

    def _declared(self) -> Iterator[Declared]:
        yield Declared("wall_point", self.point, PLACE, AXES, "place")
        yield Declared("wall_normal", self.normal, REAL, AXES, "normal")


@law
def off_wall(span: Vec, normal: Vec) -> tuple[Number, Vec]:
    """The height of what lies `span` from a point of the wall, and the wall's unit `normal`."""
    return dot(span, normal), normal
