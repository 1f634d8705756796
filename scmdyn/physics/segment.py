"""A wall of finite length."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

from scmdyn.parameters.declared import AXES, Declared, Value, Vector
from scmdyn.parameters.domains import PLACE, THICKNESS
from scmdyn.physics.algebra import Vec, dot, law, maximum, minimum, plus, ratio
from scmdyn.physics.part import Fixture


@dataclass(frozen=True)
class Segment(Fixture):
    """A fixed, straight barrier from `start` to `end`: a cushion, a gate or an obstacle.

    Balls bounce off both of its sides and off its ends. It takes up every point within `radius`
    of that line, so in three axes it is a bar. `do(remove=[...])` takes it away.

    >>> graph.add_node("gate", part=Segment((0.5, 0.0), (0.5, 0.3)))
    """

    start: Vector
    end: Vector
    _: KW_ONLY
    radius: Value = 0.0
    _node_dimension = "segment"

    def _declared(self) -> Iterator[Declared]:
        yield Declared("segment_start", self.start, PLACE, AXES, "place")
        yield Declared("segment_end", self.end, PLACE, AXES, "end")
        yield Declared("segment_radius", self.radius, THICKNESS, role="radius")


@law
def off_line(span: Vec, line: Vec) -> Vec:
    """`span` from the start of a `line`, as the span from its nearest point."""
    share = ratio(dot(span, line), dot(line, line))
    return plus(span, -minimum(maximum(share, 0.0), 1.0), line)
