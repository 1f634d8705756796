"""A pocket, which takes a ball out of play."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from scmdyn.parameters.declared import AXES, Declared, Value, Vector
from scmdyn.parameters.domains import LENGTH, PLACE
from scmdyn.physics.algebra import Number, Vec, law, times, where
from scmdyn.physics.part import Fixture

#: Engines stop a sunk ball this share of the fixture's radius inside its rim, and take a ball that
#: is half as deep to be sunk already. So a state alone tells, even after a small nudge, and a path
#: has no jump that would hide from inference how nearly a ball was sunk.
DEPTH = 1e-3


@dataclass(frozen=True)
class Sink(Fixture):
    """A pocket. A ball is sunk at the instant that its centre comes within `radius` of `position`.

    It takes only the balls that a `Contact` joins it to, whatever that contact's values. From then
    on the ball touches nothing, and is NaN in runs and draws. A forecast's summaries take it to lie
    at `position`, and `sd.outcomes.sunk` asks about it.

    >>> graph.add_node("pocket", part=Sink((1.0, 0.5), radius=0.06))
    """

    position: Vector
    radius: Value
    _node_dimension = "sink"
    _absorbs = True

    def _declared(self) -> Iterator[Declared]:
        yield Declared("sink_position", self.position, PLACE, AXES, "place")
        yield Declared("sink_radius", self.radius, LENGTH, role="radius")


@law
def reach_to(radius: Number, other_radius: Number, absorbs: Any) -> Number:
    """The distance at which a ball touches another node. A sink waits for the ball's centre."""
    return where(absorbs, other_radius, radius + other_radius)


@law
def is_sunk(gap: Number, radius: Number) -> Any:
    """Whether a ball whose centre is that far outside the rim has fallen in."""
    return gap < -DEPTH / 2 * radius


@law
def fall(gap: Number, normal: Vec, radius: Number) -> Vec:
    """The shift of a ball from the rim to where it stays."""
    return times(-gap - DEPTH * radius, normal)
